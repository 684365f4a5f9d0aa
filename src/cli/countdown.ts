import { paint } from "./output.ts";

const CLEAR_LINE = "\r\x1b[K";

/** A line on standard error that counts down to the next attempt. A file or a pipe gets none. */
export class Countdown {
  #timer?: NodeJS.Timeout;

  start(until: number): void {
    this.stop();
    if (!process.stderr.isTTY || process.env.TERM === "dumb") return;
    const draw = () => {
      const left = Math.ceil((until - Date.now()) / 1000);
      if (left <= 0) this.stop();
      else process.stderr.write(CLEAR_LINE + paint("dim", `${left} s left. Ctrl-C interrupts.`));
    };
    this.#timer = setInterval(draw, 250).unref();
  }

  /** Erases the line, so that other output can take its place. */
  stop(): void {
    if (this.#timer) process.stderr.write(CLEAR_LINE);
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}
