import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, writeFileSync } from "node:fs";
import { constants } from "node:os";
import type { Writable } from "node:stream";
import { StringDecoder } from "node:string_decoder";
import { messageOf, PerdureError } from "../../core/errors.ts";
import type { SupervisorMethods } from "../protocol/methods.ts";
import type { Params } from "../protocol/peer.ts";
import type { Ending, SandboxLimits } from "../sandbox.ts";
import { DEFAULT_OUTPUT_BYTES, exceeded, exitEnding, kernelLimits, limitEnding } from "./limits.ts";
import { type OutputPipe, OutputPipes } from "./output-pipes.ts";
import { type Family, groupLives, kill, MARK_VARIABLE, membersOf, newFamily } from "./processes.ts";
import type { Receipts } from "./receipts.ts";
import { RUNNERS } from "./runners.ts";

type Request = Params<SupervisorMethods["start"]>;

interface Options {
  workspace: string;
  scratch: string;
  receipts: Receipts;
  limits: SandboxLimits;
  environment(key: string): Record<string, string>;
  onOutput(name: string, text: string): void;
}

/** A command, for as long as its shell or anything that it left behind may be alive. */
interface Run {
  family: Family;
  /** The first reason to kill it is the one reported. */
  stop: AbortController;
  ending?: Promise<Ending>;
  running: boolean;
  input?: Writable;
}

const WATCH_INTERVAL_MS = 100;
const LIVE_BYTES_PER_INTERVAL = 65_536;
const MAX_TIMER_MS = 2 ** 31 - 1;

/** Runs commands, and writes their receipts. */
export class Commands {
  readonly #options: Options;
  readonly #pipes: OutputPipes;
  readonly #runs = new Map<string, Run>();

  constructor(options: Options) {
    this.#options = options;
    this.#pipes = new OutputPipes(options.scratch);
    const { memoryBytes, processes, cpuSeconds } = options.limits;
    if (memoryBytes || processes || cpuSeconds) setInterval(() => this.#enforceLimits(), WATCH_INTERVAL_MS);
  }

  async start(request: Request): Promise<void> {
    const { workspace, receipts, limits, environment } = this.#options;
    if (this.isRunning(request.name)) throw new PerdureError("command-running", "That command is already running.");
    const run: Run = { family: newFamily(), stop: new AbortController(), running: true };
    const { script, log } = receipts.begin(request.name, request.command);
    const pipe = this.#record(request, run, log);
    const preamble = [`ulimit -Sx ${run.family.mark}`, ...kernelLimits(limits)].join("; ");
    const { runner = "shell" } = request;
    const launcher = `{ ${preamble}; } 2>/dev/null; ${RUNNERS[runner]}`;
    try {
      const shell = spawn("bash", ["-c", launcher, "bash", script], {
        cwd: workspace,
        env: { ...environment(request.key), ...request.environment, [MARK_VARIABLE]: String(run.family.mark) },
        stdio: [runner === "terminal" ? "pipe" : "ignore", pipe.writer, pipe.writer],
        detached: true,
      });
      if (shell.pid === undefined) throw (await once(shell, "error"))[0];
      run.family.leader = shell.pid;
      run.input = shell.stdin?.on("error", () => {});
      run.ending = this.#follow(request, run, shell, pipe);
      this.#runs.set(request.name, run);
    } catch (error) {
      receipts.end(request.name, { kind: "exited", code: 127 });
      const remedy = `Check that bash is installed and that ${workspace} exists.`;
      throw new PerdureError("sandbox-unavailable", `Cannot start bash: ${messageOf(error)}. ${remedy}`);
    } finally {
      closeSync(pipe.writer);
    }
  }

  type(name: string, text: string): void {
    this.#runs.get(name)?.input?.write(text);
  }

  isRunning(name: string): boolean {
    return this.#runs.get(name)?.running ?? false;
  }

  /** Undefined for a command that this supervisor did not start. */
  ending(name: string): Promise<Ending> | undefined {
    return this.#runs.get(name)?.ending;
  }

  /** Kills a command, or what a finished one left behind. */
  async abort(name: string): Promise<void> {
    const run = this.#runs.get(name);
    if (run) await this.#stop(run, { kind: "aborted" });
  }

  async killAll(): Promise<void> {
    const runs = [...this.#runs.values()];
    for (const run of runs) run.stop.abort({ kind: "lost" } satisfies Ending);
    await kill(runs.map(({ family }) => family));
    await Promise.all(runs.map(({ ending }) => ending));
  }

  async #stop(run: Run, reason: Ending): Promise<void> {
    run.stop.abort(reason);
    await kill([run.family]);
  }

  async #follow({ name, timeout }: Request, run: Run, shell: ChildProcess, pipe: OutputPipe): Promise<Ending> {
    const expire = () => this.#stop(run, { kind: "timeout" });
    const timer = timeout === undefined ? undefined : setTimeout(expire, Math.min(timeout, MAX_TIMER_MS));
    const [code, signal] = (await once(shell, "exit")) as [number | null, NodeJS.Signals];
    clearTimeout(timer);
    pipe.flush();
    const ending: Ending =
      run.stop.signal.reason ?? exitEnding(code ?? 128 + constants.signals[signal], this.#options.limits);
    if (ending.kind !== "exited") {
      await kill([run.family]);
      pipe.flush();
    }
    // Once its process group is gone, the pid may be reused.
    if (run.family.leader && (process.platform === "linux" || !groupLives(run.family.leader)))
      run.family.leader = undefined;
    this.#options.receipts.end(name, ending);
    run.running = false;
    return ending;
  }

  /** Copies output to the log, and a bounded share of it to the owner. */
  #record({ name, live }: Request, run: Run, log: number): OutputPipe {
    const maxBytes = this.#options.limits.diskBytes ?? DEFAULT_OUTPUT_BYTES;
    const decoder = new StringDecoder("utf8");
    let written = 0;
    let interval = { end: 0, bytes: 0 };
    const onData = (data: Buffer) => {
      if (written > maxBytes) return;
      try {
        writeFileSync(log, data.subarray(0, maxBytes - written));
        written += data.length;
        if (written > maxBytes) void this.#stop(run, limitEnding("diskBytes", maxBytes));
      } catch (error) {
        written = Number.POSITIVE_INFINITY;
        const message = `The command was killed, since its output cannot be kept: ${messageOf(error)}.`;
        void this.#stop(run, { kind: "limit", limit: "diskBytes", message });
      }
      if (!live || !run.running) return;
      if (Date.now() >= interval.end) interval = { end: Date.now() + WATCH_INTERVAL_MS, bytes: 0 };
      if (interval.bytes < LIVE_BYTES_PER_INTERVAL) this.#options.onOutput(name, decoder.write(data));
      interval.bytes += data.length;
    };
    return this.#pipes.open(onData, () => closeSync(log));
  }

  #enforceLimits(): void {
    for (const [name, run] of this.#runs) {
      const members = membersOf([run.family]);
      const ending = exceeded(this.#options.limits, members);
      if (ending) void this.#stop(run, ending);
      else if (!run.running && !run.family.leader && members.length === 0) this.#runs.delete(name);
    }
  }
}
