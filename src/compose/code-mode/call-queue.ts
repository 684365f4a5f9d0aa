/** Orders a script's calls like a model's: read-only calls run concurrently, and any other runs alone, in order. */
export class CallQueue<Call extends { readOnly: boolean }> {
  readonly #width: number;
  readonly #waiting: Call[] = [];
  readonly #running = new Set<Call>();

  constructor(width: number) {
    this.#width = width;
  }

  get empty(): boolean {
    return !this.#running.size && !this.#waiting.length;
  }

  add(call: Call): void {
    this.#waiting.push(call);
  }

  finish(call: Call): void {
    this.#running.delete(call);
  }

  /** The next call, if it may start now. It counts as running from then on. */
  take(): Call | undefined {
    const [next] = this.#waiting;
    const [other] = this.#running;
    if (!next || (other && !(next.readOnly && other.readOnly && this.#running.size < this.#width))) return undefined;
    this.#running.add(next);
    return this.#waiting.shift();
  }
}
