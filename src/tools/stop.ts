const MESSAGES = {
  timeout: "The call timed out.",
  cancelled: "The call was cancelled.",
  shutdown: "The runtime is closing.",
};

export type StopCause = keyof typeof MESSAGES;

/** Asks an effect to end. Its `AbortSignal` is created lazily, since one costs as much as hashing a step's events. */
export class Stop {
  cause?: StopCause;
  onStop?: () => void;
  #controller?: AbortController;

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.cause) this.#abort(this.cause);
    return this.#controller.signal;
  }

  /** The first cause wins. */
  stop(cause: StopCause): void {
    if (this.cause) return;
    this.cause = cause;
    this.onStop?.();
    this.#abort(cause);
  }

  #abort(cause: StopCause): void {
    this.#controller?.abort(new DOMException(MESSAGES[cause], cause === "timeout" ? "TimeoutError" : "AbortError"));
  }
}
