import { once } from "node:events";
import { Worker } from "node:worker_threads";
import program from "#built/isolate";
import type { Computing } from "../../tools/workflow.ts";
import type { Job, Reaction, Stimulus } from "./protocol.ts";

/** A script that got this far once should do so again, even on a slower or busier machine. */
const REPLAY_ALLOWANCE = 10;
/** Well above QuickJS's own bound, so that deep recursion is an error in the script. */
const THREAD_STACK_MB = 32;

/** A script's thread. However the script computes, the event loop stays free, and the thread can be ended. */
export class Isolate {
  readonly #worker: Worker;
  readonly #ready: Promise<unknown>;
  #timeLeft: number;

  constructor(job: Job, time: number, signal: AbortSignal) {
    this.#worker = new Worker(program, {
      eval: true,
      workerData: job,
      env: {},
      execArgv: [],
      resourceLimits: { stackSizeMb: THREAD_STACK_MB },
    });
    // An idle thread must not keep the process alive. While it computes, the timer on its work does that.
    this.#ready = once(this.#worker, "message", { signal }).then(() => this.#worker.unref());
    this.#timeLeft = time;
    // A fault is reported by whoever awaits the thread. With nobody waiting, it must not end the process.
    this.#worker.on("error", () => {});
    signal.addEventListener("abort", () => this.close());
  }

  async react(stimulus: Stimulus, { signal, replaying }: Computing): Promise<Reaction> {
    await this.#ready;
    const allowance = replaying ? REPLAY_ALLOWANCE : 1;
    // The thread's own busy time leaves out any wait for this thread to read its answer.
    const busy = () => this.#worker.performance.eventLoopUtilization().active / allowance;
    const before = busy();
    const reacted = once(this.#worker, "message", { signal });
    this.#worker.postMessage(stimulus);

    let timer: NodeJS.Timeout | undefined;
    const overran = new Promise<Reaction[]>((resolve) => {
      const check = () => {
        const left = this.#timeLeft - (busy() - before);
        if (left > 0) timer = setTimeout(check, Math.min(left, 1000));
        else resolve([{ requests: [], printed: "", ending: { exceeded: "time" } }]);
      };
      check();
    });
    const [reaction] = await Promise.race([reacted, overran]).finally(() => clearTimeout(timer));
    this.#timeLeft -= busy() - before;
    return reaction;
  }

  close(): void {
    void this.#worker.terminate();
  }
}
