import { once } from "node:events";
import { Worker } from "node:worker_threads";
import program from "#built/isolate";
import type { Computing } from "../../tools/workflow.ts";
import type { ScriptInput, ScriptJob, ScriptOutput } from "./protocol.ts";

/** Replay gets this many times the time limit, so that a script that finished once does so on a slower machine too. */
const REPLAY_ALLOWANCE = 10;
/** Well above QuickJS's own bound, so that deep recursion is an error in the script. */
const THREAD_STACK_MB = 32;

/** A script's worker thread, which keeps the event loop free and can be terminated. */
export class Isolate {
  readonly #worker: Worker;
  readonly #ready: Promise<unknown>;
  #timeLeft: number;

  constructor(job: ScriptJob, time: number, signal: AbortSignal) {
    this.#worker = new Worker(program, {
      eval: true,
      workerData: job,
      env: {},
      execArgv: [],
      resourceLimits: { stackSizeMb: THREAD_STACK_MB },
    });
    // An idle thread must not keep the process alive. While it computes, the timeout's timer does.
    this.#ready = once(this.#worker, "message", { signal }).then(() => this.#worker.unref());
    this.#timeLeft = time;
    // Whoever awaits the thread reports its errors. With nobody waiting, an error must not crash the process.
    this.#worker.on("error", () => {});
    signal.addEventListener("abort", () => this.close());
  }

  async advance(input: ScriptInput, { signal, replaying }: Computing): Promise<ScriptOutput> {
    await this.#ready;
    const allowance = replaying ? REPLAY_ALLOWANCE : 1;
    // Measures the worker's own busy time, which excludes delays in the main thread.
    const busy = () => this.#worker.performance.eventLoopUtilization().active / allowance;
    const before = busy();
    const answered = once(this.#worker, "message", { signal });
    this.#worker.postMessage(input);

    let timer: NodeJS.Timeout | undefined;
    const overran = new Promise<ScriptOutput[]>((resolve) => {
      const check = () => {
        const left = this.#timeLeft - (busy() - before);
        if (left > 0) timer = setTimeout(check, Math.min(left, 1000));
        else resolve([{ requests: [], printed: "", ending: { exceeded: "time" } }]);
      };
      check();
    });
    const [output] = await Promise.race([answered, overran]).finally(() => clearTimeout(timer));
    this.#timeLeft -= busy() - before;
    return output;
  }

  close(): void {
    void this.#worker.terminate();
  }
}
