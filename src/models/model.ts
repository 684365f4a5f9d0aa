import type { Prompt, RequestOptions } from "../context/prompt.ts";
import type { OpaquePart, ReasoningPart, SourcePart, TextPart } from "../core/content.ts";
import type { Duration } from "../core/duration.ts";
import { PerdureError } from "../core/errors.ts";
import type { Delta } from "../core/events.ts";
import { shareInstanceOf } from "../core/package-copies.ts";
import type { Usage } from "../core/usage.ts";
import type { Price } from "./endpoint.ts";

export interface ReplyCall {
  id?: string;
  name: string;
  /** JSON text as the model wrote it, so perhaps empty or broken. */
  arguments: string;
  opaque?: OpaquePart;
}

/** A complete reply. A partial one is never returned. */
export interface Reply {
  parts: (TextPart | ReasoningPart | SourcePart | OpaquePart)[];
  calls: ReplyCall[];
  usage: Usage;
  /** The output limit ended it. */
  cut?: boolean;
  /** The provider paused while running its hosted tools. Sending the reply back continues it. */
  paused?: boolean;
  /** The model or its provider's filter refused, for this reason. Only the usage is kept, and no call runs. */
  refusal?: string;
  /** A hosted tool brought outside content into it. */
  untrusted?: boolean;
}

export interface RequestContext {
  purpose: string;
  /** How many replies the session has had. */
  step: number;
  lastTool?: string;
  signal: AbortSignal;
  onDelta(delta: Delta): void;
}

/** A model back end. */
export interface Model {
  /** `provider/name`. */
  readonly id: string;
  /** This model's own settings. The runtime merges them into the setup, so that they are logged. */
  readonly options?: RequestOptions;
  /** The origin of its server. If that has answered before in the session, connection errors are retried for longer. */
  readonly server?: string;
  /** How long a temporary error is retried. The default is ten minutes. */
  readonly retryFor?: Duration;
  /** The most retries of one request. By default only `retryFor` bounds them. */
  readonly retries?: number;
  /** For replies whose usage has no cost. The default is the price list's entry for the id. */
  readonly price?: Price;
  /**
   * How many tokens a prompt may hold. It is asked before every request, so it should answer at once. While the
   * prompt's size, in bytes, is small, a guess will do.
   */
  window(promptSize?: number): number | Promise<number>;
  /** The most that this usage can cost, where the back end knows better than `price`. Nothing if the price is unknown. */
  worstCost?(usage: Usage): Promise<number | undefined>;
  /** Whether `window` is only a guess. */
  windowIsGuess?(): Promise<boolean>;
  /**
   * Makes one attempt. The runtime retries a retryable `ModelError`, and classifies any error that has an HTTP
   * `status`.
   */
  reply(prompt: Prompt, context: RequestContext): Promise<Reply>;
  /** The provider's own compaction, which returns items that replace the whole prompt. */
  compact?(prompt: Prompt, context: RequestContext): Promise<Reply>;
}

export interface ModelErrorDetails {
  retryable?: boolean;
  window?: number;
  retryAfter?: number;
  retries?: number;
}

export class ModelError extends PerdureError {
  override readonly name = "ModelError";
  /** The server may recover by itself, so a later attempt or another model is worth trying. */
  readonly retryable: boolean;
  /** With the code `context-overflow`: the window in tokens, if the server named it. */
  readonly window?: number;
  /** The retry delay that the server asked for, in milliseconds. */
  readonly retryAfter?: number;
  /** The most retries that are worth making now, where waiting longer would not help. */
  readonly retries?: number;
  /** The message without its remedy, to show while another attempt is coming. */
  summary: string;
  /** The server's own text, which is matched against the known workarounds. */
  serverMessage: string;

  constructor(code: string, message: string, details: ModelErrorDetails = {}) {
    super(code, message);
    this.retryable = details.retryable ?? false;
    this.window = details.window;
    this.retryAfter = details.retryAfter;
    this.retries = details.retries;
    this.summary = this.serverMessage = message;
  }
}
shareInstanceOf(ModelError, "ModelError");
