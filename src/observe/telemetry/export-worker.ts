import { Worker } from "node:worker_threads";
import program from "#built/otlp";
import type { OtlpSettings } from "./environment.ts";

/** Each batch is a list of `TraceSpan`s as JSON, which crosses to a thread far faster than objects do. */
export interface WorkerRequest {
  action: "send" | "measure" | "close";
  batches: string[];
}

/** Why a request failed, or nothing. */
export type WorkerReply = string | undefined;

/** The thread that encodes, aggregates and sends, so that none of that holds up a step. It answers requests in order. */
export class ExportWorker {
  readonly #worker: Worker;
  readonly #waiting: ((reply: WorkerReply) => void)[] = [];
  #failure?: string;

  constructor(settings: OtlpSettings) {
    this.#worker = new Worker(program, { eval: true, workerData: settings, execArgv: [] });
    this.#worker.on("message", (reply: WorkerReply) => {
      this.#waiting.shift()?.(reply);
      // An idle thread must not keep the process alive.
      if (!this.#waiting.length) this.#worker.unref();
    });
    this.#worker.on("error", ({ message }: Error) => {
      this.#failure = message;
      for (const settle of this.#waiting.splice(0)) settle(message);
    });
  }

  /** A `send` resolves when the endpoint has accepted all the spans. */
  async request(action: WorkerRequest["action"], batches: string[] = []): Promise<void> {
    const failure =
      this.#failure ??
      (await new Promise<WorkerReply>((settle) => {
        this.#waiting.push(settle);
        this.#worker.ref();
        this.#worker.postMessage({ action, batches } satisfies WorkerRequest);
      }));
    if (failure !== undefined) throw new Error(failure);
  }

  /** Sends the last metrics, if it can. */
  async close(): Promise<void> {
    await this.request("close").catch(() => {});
    void this.#worker.terminate();
  }
}
