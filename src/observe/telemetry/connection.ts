import { Worker } from "node:worker_threads";
import program from "#built/otlp";
import type { Destination } from "./environment.ts";

/** Each batch is a list of `TraceSpan`s as JSON, which crosses to a thread far faster than objects do. */
export interface Order {
  action: "send" | "measure" | "close";
  batches: string[];
}

/** Why an order failed, or nothing. */
export type Answer = string | undefined;

/** The thread that encodes, aggregates and sends, so that none of that holds up a step. It answers orders in turn. */
export class Connection {
  readonly #worker: Worker;
  readonly #waiting: ((answer: Answer) => void)[] = [];
  #fault?: string;

  constructor(destination: Destination) {
    this.#worker = new Worker(program, { eval: true, workerData: destination, execArgv: [] });
    this.#worker.on("message", (answer: Answer) => {
      this.#waiting.shift()?.(answer);
      // An idle thread must not keep the process alive.
      if (!this.#waiting.length) this.#worker.unref();
    });
    this.#worker.on("error", ({ message }: Error) => {
      this.#fault = message;
      for (const settle of this.#waiting.splice(0)) settle(message);
    });
  }

  /** A `send` resolves when the endpoint has taken all the spans. */
  async order(action: Order["action"], batches: string[] = []): Promise<void> {
    const fault =
      this.#fault ??
      (await new Promise<Answer>((settle) => {
        this.#waiting.push(settle);
        this.#worker.ref();
        this.#worker.postMessage({ action, batches } satisfies Order);
      }));
    if (fault !== undefined) throw new Error(fault);
  }

  /** Sends the last metrics, if it can. */
  async close(): Promise<void> {
    await this.order("close").catch(() => {});
    void this.#worker.terminate();
  }
}
