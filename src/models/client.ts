import type { Prompt } from "../context/prompt.ts";
import type { ApiReply, ModelApi, SdkApi } from "./apis/api.ts";
import { toolNamed } from "./apis/names.ts";
import type { Endpoint } from "./endpoint.ts";
import { RequestError } from "./errors.ts";
import { fitFiles } from "./files.ts";
import { fitImages } from "./images.ts";
import { isObject } from "./json.ts";
import { ModelError, type Reply, type RequestContext } from "./model.ts";
import { costOf, warmPrices } from "./prices.ts";
import { sendRequest } from "./request.ts";
import { withCurrentKey } from "./rotating-key.ts";
import { checkWholePromptWasRead, countTokens } from "./tokens.ts";
import { GUESSED_WINDOW, WindowFinder } from "./window.ts";

// Re-exported so that the build keeps everything a request needs in one chunk.
export { classifyError } from "./errors.ts";
export { costById, worstCostOf } from "./prices.ts";
export { fitFiles, fitImages };

/** Makes single attempts at a complete reply from one model. */
export class ModelClient {
  readonly #endpoint: Endpoint;
  readonly #api: ModelApi | SdkApi;
  readonly #window: WindowFinder;

  constructor(endpoint: Endpoint, api: ModelApi | SdkApi) {
    this.#endpoint = endpoint;
    this.#api = api;
    this.#window = new WindowFinder(endpoint);
  }

  async window(promptSize?: number): Promise<number> {
    return (await this.#window.find(promptSize)) ?? GUESSED_WINDOW;
  }

  async windowIsGuess(): Promise<boolean> {
    return (await this.#window.find()) === undefined;
  }

  async reply(prompt: Prompt, context: RequestContext): Promise<Reply> {
    try {
      return await this.#attempt(prompt, context);
    } catch (error) {
      if (!(error instanceof RequestError && error.call)) throw error;
      // The server gives no count for it, so the tokens are estimated.
      const calls = [{ ...error.call, name: toolNamed(prompt.setup, error.call.name) }];
      const tokens = countTokens(prompt, { parts: [], calls, counts: {} });
      context.onDelta({ type: "delta", kind: "reset", text: "" });
      return { parts: [], calls, usage: { ...tokens, cost: await costOf(this.#endpoint, tokens, {}) } };
    }
  }

  async compact(prompt: Prompt, context: RequestContext): Promise<Reply> {
    const { parts, usage } = await this.reply({ ...prompt, compact: true }, context);
    const items = parts.filter(
      (part) => part.type === "opaque" && isObject(part.item) && part.item.type === "compaction",
    );
    if (items.length > 0) return { parts: items, calls: [], usage };
    const remedy = "Turn off nativeCompaction for this model.";
    throw new ModelError("model-refused", `The server of ${this.#endpoint.id} returned no compaction. ${remedy}`);
  }

  #exchange(endpoint: Endpoint, prompt: Prompt, given: RequestContext): Promise<ApiReply> {
    const api = this.#api;
    const onDelta: RequestContext["onDelta"] = (delta) =>
      given.onDelta(delta.kind === "input" ? { ...delta, tool: toolNamed(prompt.setup, delta.tool) } : delta);
    const context = { ...given, onDelta };
    if ("exchange" in api) return api.exchange({ endpoint, prompt, context });
    const onSent = () => warmPrices(endpoint);
    return sendRequest({ endpoint, api, body: api.body(endpoint, prompt), session: prompt.session, context, onSent });
  }

  async #attempt(given: Prompt, context: RequestContext): Promise<Reply> {
    const endpoint = await withCurrentKey(this.#endpoint, context.signal);
    const prompt = await fitImages(endpoint, fitFiles(endpoint, given));
    await this.#window.checkBefore(prompt);
    const received = await this.#exchange(endpoint, prompt, context);
    const { counts, fromOllama, ...reply } = received;
    if (fromOllama || endpoint.provider === "ollama") checkWholePromptWasRead(endpoint, prompt, counts, context);

    const tokens = countTokens(prompt, received);
    const notice = await this.#window.noticeAfter(prompt, tokens.inputTokens);
    if (notice) context.onDelta({ type: "delta", kind: "notice", text: notice });
    const cost = await costOf(endpoint, tokens, counts);
    return {
      ...reply,
      untrusted: reply.untrusted || (this.#api.hidesHostedTools && Boolean(prompt.setup.options.hostedTools?.length)),
      parts: reply.parts.filter((part) => !("text" in part) || part.text.trim()),
      calls: reply.calls.map((call) => ({ ...call, name: toolNamed(prompt.setup, call.name) })),
      usage: cost === undefined ? tokens : { ...tokens, cost },
    };
  }
}
