import type { Prompt } from "../context/prompt.ts";
import type { Endpoint } from "./endpoint.ts";
import { ModelError } from "./model.ts";
import { listedWindow } from "./prices.ts";
import { withCurrentKey } from "./rotating-key.ts";
import { fixedTokens } from "./tokens.ts";

export const GUESSED_WINDOW = 128_000;
/** A smaller prompt fits nearly any window, so looking up the model's is not worth a request. */
const FITS_NEARLY_ANY = 20_000;
/** From this many tokens on, a guess may have the conversation shortened too early, or too late. */
const GUESS_MATTERS = 50_000;
/** Ollama's default window on most machines, and the least that it takes to do an agent's work. */
const OLLAMA = { smallest: 4096, usable: 16_384 };

/** Finds one model's window: in the price list, or else in its provider's list of models. */
export class WindowFinder {
  readonly #endpoint: Endpoint;
  #known?: number;
  #warned = false;
  #fromPrices?: Promise<number | undefined>;
  #fromProvider?: Promise<number | undefined>;

  constructor(endpoint: Endpoint) {
    this.#endpoint = endpoint;
    this.#known = endpoint.contextWindow;
  }

  /** The window in tokens. Undefined if it is unknown, or not needed for a prompt of this many bytes. */
  async find(promptSize = Number.POSITIVE_INFINITY): Promise<number | undefined> {
    const endpoint = this.#endpoint;
    if (endpoint.provider === "ollama") {
      // It is known only once the model is loaded, so it is asked for until then.
      this.#known ??= await (await import("./ollama.ts")).loadedWindow(endpoint.baseUrl, endpoint.name);
      return this.#known;
    }
    if (this.#known) return this.#known;
    this.#fromPrices ??= listedWindow(endpoint);
    this.#known = await this.#fromPrices;
    if (this.#known || promptSize < FITS_NEARLY_ANY || endpoint.sdkProvider) return this.#known;
    this.#fromProvider ??= askProvider(endpoint);
    this.#known = await this.#fromProvider;
    return this.#known;
  }

  /** Throws if the window that Ollama chose is too small to work in. */
  async checkBefore(prompt: Prompt): Promise<void> {
    const problem = await this.#tooSmallFor(prompt);
    if (problem) throw new ModelError("invalid-model", problem);
  }

  /** A one-time warning: the window is a guess, or Ollama has just loaded the model with too small a one. */
  async noticeAfter(prompt: Prompt, inputTokens: number): Promise<string | undefined> {
    if (this.#warned) return undefined;
    const { id, sdkProvider } = this.#endpoint;
    const where = sdkProvider
      ? "Give model() its contextWindow."
      : `To set it: perdure config set models.${id}.contextWindow <tokens>`;
    const notice =
      inputTokens >= GUESS_MATTERS && !(await this.find())
        ? `The window of ${id} is not known, so ${grouped(GUESSED_WINDOW)} tokens is a guess. ${where}`
        : await this.#tooSmallFor(prompt);
    this.#warned = notice !== undefined;
    return notice;
  }

  async #tooSmallFor(prompt: Prompt): Promise<string | undefined> {
    const { id, provider, contextWindow } = this.#endpoint;
    if (provider !== "ollama" || contextWindow) return undefined;
    const fixed = fixedTokens(prompt);
    const isTooSmall = (window = Number.POSITIVE_INFINITY) => window < OLLAMA.usable && fixed > window / 3;
    const window = isTooSmall(OLLAMA.smallest) ? await this.find() : undefined;
    if (!window || !isTooSmall(window)) return undefined;
    // The person may restart Ollama, and try again.
    this.#known = undefined;
    return [
      `Ollama runs ${id} with a window of ${grouped(window)} tokens, and the instructions and tools alone take ${grouped(fixed)}.`,
      "Raise Context length in the Ollama app's settings, or restart it with: OLLAMA_CONTEXT_LENGTH=32768 ollama serve",
      `(To continue anyway, set the model's contextWindow to ${window}.)`,
    ].join(" ");
  }
}

const grouped = (tokens: number) => tokens.toLocaleString("en");

async function askProvider(endpoint: Endpoint): Promise<number | undefined> {
  const { listModels } = await import("./catalog.ts");
  // It is only a hint, and a server that is down is reported by the request that needs it.
  const models = await withCurrentKey(endpoint, AbortSignal.timeout(3000))
    .then(async (current) => (await listModels(current, 3000)) ?? [])
    .catch(() => []);
  const found =
    models.find(({ name }) => name === endpoint.name) ??
    // An alias lacks the date, and a route of OpenRouter's adds a suffix.
    models.find(({ name }) => name.replace(/-\d{8}$/, "") === endpoint.name.replace(/:\w+$/, "")) ??
    // A server of one model answers to any name.
    (endpoint.provider === "compatible" && models.length === 1 ? models[0] : undefined);
  return found?.window;
}
