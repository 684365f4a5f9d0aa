import { setTimeout as sleep } from "node:timers/promises";
import type { Prompt } from "../context/prompt.ts";
import { Concessions } from "./concessions.ts";
import type { Endpoint } from "./endpoint.ts";
import { exchange } from "./exchange.ts";
import { Fault } from "./faults.ts";
import { fitImages } from "./images.ts";
import { isObject } from "./json.ts";
import { ModelError, type Reply, type RequestContext } from "./model.ts";
import { costOf, listedWindow, warmPrices } from "./prices.ts";
import { checkWholePromptWasRead, countTokens } from "./tokens.ts";
import { toolNamed } from "./wires/names.ts";
import type { Wire } from "./wires/wire.ts";

const DEFAULT_WINDOW = 128_000;
/** Unless the server names a wait, no attempt begins later than this after the first fault. */
const PATIENCE = 18_000;
/** A server that cannot be reached at all is more often misnamed than restarting, so it is given up on sooner. */
const PATIENCE_UNREACHED = 4000;
/** A longer wait is better spent on another model, or with the session at rest. */
const LONGEST_WAIT = 120_000;
/** A server whose demands contradict each other could otherwise be given in to for ever. */
const MOST_CONCESSIONS = 6;

/** Asks one model for whole replies, retrying what passes. */
export class Client {
  readonly #endpoint: Endpoint;
  readonly #wire: Wire;
  readonly #concessions = new Concessions();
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
    let firstFault: number | undefined;
    for (let retries = 0, concessions = 0; ; ) {
      const amended = this.#concessions.apply(prompt);
      try {
        return await this.#attempt(amended, context);
      } catch (error) {
        if (!(error instanceof Fault)) throw error;
        const conceded = concessions < MOST_CONCESSIONS ? this.#concessions.learn(error, amended) : undefined;
        if (conceded) concessions++;
        firstFault ??= Date.now();
        const wait = conceded ? 0 : this.#waitAfter(error, retries++, Date.now() - firstFault);
        if (wait === undefined) throw error;
        const plan = conceded ?? `in ${(wait / 1000).toFixed(1)} s`;
        context.onDelta({ type: "delta", kind: "reset", text: "" });
        context.onDelta({ type: "delta", kind: "notice", text: `${error.words} Asking again ${plan}.` });
        await sleep(wait, undefined, { signal: context.signal });
      }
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
    const endpoint = this.#endpoint;
    const prompt = await fitImages(endpoint, given);
    const body = this.#wire.body(endpoint, prompt);
    const onSent = () => warmPrices(endpoint);
    const whole = await exchange({ endpoint, wire: this.#wire, body, session: prompt.session, context, onSent });
    const { counts, filtered, fromOllama, ...reply } = whole;
    if (filtered)
      context.onDelta({ type: "delta", kind: "notice", text: `A filter ended the reply of ${endpoint.id}.` });
    if (fromOllama || endpoint.provider === "ollama") checkWholePromptWasRead(endpoint, prompt, counts, context);

    const tokens = countTokens(prompt, whole);
    const cost = await costOf(endpoint, tokens, counts);
    return {
      ...reply,
      untrusted: reply.untrusted || (this.#wire.hidesHostedTools && Boolean(prompt.setup.options.hostedTools?.length)),
      parts: reply.parts.filter((part) => part.type === "opaque" || part.text.trim()),
      calls: reply.calls.map((call) => ({ ...call, name: toolNamed(prompt.setup, call.name) })),
      usage: cost === undefined ? tokens : { ...tokens, cost },
    };
  }

  #waitAfter(fault: Fault, retries: number, elapsed: number): number | undefined {
    if (!fault.retryable || fault.final || retries >= this.#endpoint.retries) return undefined;
    if (fault.retryAfter !== undefined) return fault.retryAfter <= LONGEST_WAIT ? fault.retryAfter : undefined;
    const wait = 500 * 2 ** retries * (1 - Math.random() / 4);
    return elapsed + wait <= (fault.code === "model-unreachable" ? PATIENCE_UNREACHED : PATIENCE) ? wait : undefined;
  }
}
