import type { Prompt } from "../context/prompt.ts";
import type { Endpoint } from "./endpoint.ts";
import { exchange } from "./exchange.ts";
import { Fault } from "./faults.ts";
import { fitImages } from "./images.ts";
import { isObject } from "./json.ts";
import { ModelError, type Reply, type RequestContext } from "./model.ts";
import { costOf, listedWindow, warmPrices } from "./prices.ts";
import { withCurrentKey } from "./rotating-key.ts";
import { checkWholePromptWasRead, countTokens } from "./tokens.ts";
import { toolNamed } from "./wires/names.ts";
import type { Wire } from "./wires/wire.ts";

const DEFAULT_WINDOW = 128_000;

/** Asks one model for a whole reply, once. */
export class Client {
  readonly #endpoint: Endpoint;
  readonly #wire: Wire;
  #window?: number;

  constructor(endpoint: Endpoint, wire: Wire) {
    this.#endpoint = endpoint;
    this.#wire = wire;
  }

  async window(): Promise<number> {
    const { provider, baseUrl, name } = this.#endpoint;
    this.#window ??=
      provider === "ollama"
        ? await (await import("./ollama.ts")).loadedWindow(baseUrl, name)
        : ((await listedWindow(this.#endpoint)) ?? DEFAULT_WINDOW);
    return this.#window ?? DEFAULT_WINDOW;
  }

  async reply(prompt: Prompt, context: RequestContext): Promise<Reply> {
    try {
      return await this.#attempt(prompt, context);
    } catch (error) {
      if (!(error instanceof Fault && error.call)) throw error;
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

  async #attempt(given: Prompt, context: RequestContext): Promise<Reply> {
    const endpoint = await withCurrentKey(this.#endpoint, context.signal);
    const prompt = await fitImages(endpoint, given);
    const body = this.#wire.body(endpoint, prompt);
    const onSent = () => warmPrices(endpoint);
    const whole = await exchange({ endpoint, wire: this.#wire, body, session: prompt.session, context, onSent });
    const { counts, fromOllama, ...reply } = whole;
    if (fromOllama || endpoint.provider === "ollama") checkWholePromptWasRead(endpoint, prompt, counts, context);

    const tokens = countTokens(prompt, whole);
    const cost = await costOf(endpoint, tokens, counts);
    return {
      ...reply,
      untrusted: reply.untrusted || (this.#wire.hidesHostedTools && Boolean(prompt.setup.options.hostedTools?.length)),
      parts: reply.parts.filter((part) => !("text" in part) || part.text.trim()),
      calls: reply.calls.map((call) => ({ ...call, name: toolNamed(prompt.setup, call.name) })),
      usage: cost === undefined ? tokens : { ...tokens, cost },
    };
  }
}
