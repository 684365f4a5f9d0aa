import { homedir } from "node:os";
import { setTimeout as pause } from "node:timers/promises";
import { PerdureError, type SessionContext, type ToolContext, tool } from "../../index.ts";
import type { Permission } from "../../policy/permission.ts";
import { strictest, targetVerdict } from "../../policy/rules.ts";
import { targetsOf } from "../../policy/target.ts";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import type { CodingContext } from "../coding-context.ts";
import { addJob, type Job, jobLabel, jobsOf, saveJobs } from "../jobs.ts";
import { projectRegistries } from "../local-ports.ts";
import { reportTraffic } from "../network.ts";
import { readOnlyReason } from "../plan.ts";
import { watchForBackgrounding } from "./backgrounding.ts";
import type { BashInput } from "./bash.ts";
import { inputOf } from "./input.ts";
import { describeReceipt } from "./receipt.ts";

interface JobInput {
  action?: "read" | "stop" | "open";
  id?: number;
  input?: string;
  wait?: number;
  port?: number;
}

const MAX_RUNNING = 16;
const MAX_WAIT_SECONDS = 240;
const POLL_INTERVAL = 100;
/** A terminal with no output for this long is assumed to be waiting for input. */
const QUIET_MS = { afterOutput: 800, beforeOutput: 3000 };
const MAX_SETTLE_SECONDS = 20;

export async function startJob(coding: CodingContext, input: BashInput, ctx: ToolContext): Promise<string> {
  const { command, timeout, tty, background } = input;
  const handle = coding.mainHandle(ctx);
  const sandbox = await handle.sandbox(ctx);
  if (sandbox.jobs().length >= MAX_RUNNING) {
    throw new PerdureError("too-many-jobs", `${MAX_RUNNING} jobs are running already. Stop one first.`);
  }
  const [key, outside] = [ctx.idempotencyKey, Boolean(input.outside)];
  const hostPorts = handle.network.hostPorts(projectRegistries(coding.workspace));
  const runner = tty ? "terminal" : "shell";
  await sandbox.start({ command, runner, key, hostPorts, timeout: timeout ? timeout * 1000 : undefined, outside });
  const job = await addJob(handle, { key, command, read: 0, tty, outside }, ctx);
  if (background) return `Started job ${job.id}.`;
  const wait = () => untilQuiet(sandbox, job, ctx.signal).finally(() => ctx.signal.aborted && sandbox.stop(key));
  return readJob(coding, job, ctx, wait);
}

export const jobTool = (coding: CodingContext) =>
  tool({
    name: "job",
    description: "Read a job's new output, type into it, stop it, or open its port to the user's browser.",
    input: inputOf<JobInput>([], {
      action: { type: "string", enum: ["read", "stop", "open"] },
      id: { type: "integer" },
      input: { type: "string", description: "Keys for a tty job: \\n is Enter, \\u0003 Ctrl+C" },
      wait: { type: "number", description: "Seconds to wait for its end" },
      port: { type: "integer", minimum: 1, maximum: 65535 },
    }),
    readOnly: ({ action = "read", input }) => action === "read" && !input,
    recovery: ({ input }) => ({ outcome: input ? "report" : "not-done", output: "The keys may have been typed." }),
    traits({ action, input }) {
      // A page in the user's browser can reach any host.
      if (action === "open") return { sends: true };
      return input && coding.mode === "off" ? { ...coding.traits, sends: true } : coding.traits;
    },
    permit: ({ id, input }, ctx) => (input ? permitTyping(coding, lookUp(id, ctx), input, ctx) : undefined),
    async run({ action, id, input, wait = 0, port }, ctx) {
      const sandbox = await coding.mainHandle(ctx).sandbox(ctx);
      if (action === "open") return openPort(sandbox, port, ctx);
      const job = findJob(id, ctx);
      return readJob(coding, job, ctx, async () => {
        if (input) await typeInto(sandbox, job, input);
        if (action === "stop") await sandbox.stop(job.key);
        else if (input && !wait) await untilQuiet(sandbox, job, ctx.signal);
        else await untilEnded(sandbox, job, wait, ctx);
      });
    },
  });

/** The program may be a shell, so typed text is checked as a command, and needs approval outside the sandbox. */
async function permitTyping(coding: CodingContext, job: Job | undefined, text: string, ctx: SessionContext) {
  const reason = readOnlyReason(ctx);
  if (reason) return { verdict: "deny", reason } satisfies Permission;
  const targets = await targetsOf([{ kind: "command", text, root: coding.workspace }], homedir());
  // Most of what is typed is no shell code, so text that does not parse is no reason to ask.
  const verdicts: (Permission | undefined)[] = targets
    .filter(({ unanalysable }) => !unanalysable)
    .map((target) => targetVerdict(coding.confinement.permissions, "bash", target));
  if (job?.outside && coding.mode !== "off") {
    verdicts.push({
      verdict: "ask",
      reason: `The keys would go to job ${jobLabel(job)}, which runs outside the sandbox.`,
    });
  }
  return strictest(verdicts);
}

async function typeInto(sandbox: Sandbox, job: Job, text: string): Promise<void> {
  if (!job.tty) throw new PerdureError("no-terminal", `Job ${jobLabel(job)} takes no input. Start it again with tty.`);
  if (!sandbox.jobs().includes(job.key)) {
    throw new PerdureError("job-ended", `Job ${jobLabel(job)} has ended, so nothing was typed. Read its last output.`);
  }
  await sandbox.type(job.key, text.replace(/\r?\n/g, "\r"));
}

/** What a job has printed since it was last read, once `first` is done. */
async function readJob(coding: CodingContext, job: Job, ctx: ToolContext, first: () => Promise<void>): Promise<string> {
  const handle = coding.mainHandle(ctx);
  const sandbox = await handle.sandbox(ctx);
  const [receipt, traffic] = await handle.network.watch(ctx, async () => {
    await first();
    return sandbox.receipt(job.key, { from: job.read });
  });
  if (!receipt) throw new PerdureError("no-job", `Job ${jobLabel(job)} ran elsewhere, and its output is not here.`);
  const [host] = traffic.reached;
  if (host) ctx.addTaint({ untrusted: host });
  const { ending, output } = receipt;
  const isRunning = ending.kind === "running";
  await saveJobs(ctx, { ...job, read: output.bytes, hands: isRunning ? job.hands : undefined });
  if (job.tty) {
    const head = await (await import("./screen.ts")).screenOf(sandbox, receipt, job.read);
    receipt.output = { ...output, head, tail: "", omittedBytes: 0 };
  }
  return describeReceipt(receipt, [
    ending.kind === "exited" && !ending.code ? "Exit code 0" : "",
    isRunning && job.tty ? `It is job ${job.id}, and takes input.` : "",
    ...(await reportTraffic(traffic, ctx)),
  ]);
}

function lookUp(id: number | undefined, ctx: SessionContext): Job | undefined {
  const jobs = jobsOf(ctx);
  return id === undefined && jobs.length === 1 ? jobs[0] : jobs.find((one) => one.id === id);
}

function findJob(id: number | undefined, ctx: SessionContext): Job {
  const job = lookUp(id, ctx);
  if (job) return job;
  const jobs = jobsOf(ctx);
  const known = jobs.length ? `Give the id of one of these: ${jobs.map(jobLabel).join(", ")}` : "None was started";
  throw new PerdureError("no-job", `There is no such job. ${known}.`);
}

async function untilEnded(sandbox: Sandbox, { key }: Job, seconds: number, ctx: ToolContext): Promise<void> {
  const deadline = performance.now() + Math.min(seconds, MAX_WAIT_SECONDS) * 1000;
  const { move, end } = watchForBackgrounding(ctx, undefined);
  try {
    while (sandbox.jobs().includes(key) && performance.now() < deadline && !move.aborted)
      await pause(POLL_INTERVAL, undefined, { signal: ctx.signal });
  } finally {
    end();
  }
}

async function untilQuiet(sandbox: Sandbox, { key, read }: Job, signal: AbortSignal): Promise<void> {
  const start = performance.now();
  let [bytes, quietUntil] = [read, start + QUIET_MS.beforeOutput];
  while (sandbox.jobs().includes(key) && performance.now() < Math.min(quietUntil, start + MAX_SETTLE_SECONDS * 1000)) {
    await pause(POLL_INTERVAL, undefined, { signal });
    const now = (await sandbox.receipt(key, { from: bytes }))?.output.bytes ?? bytes;
    if (now > bytes) [bytes, quietUntil] = [now, performance.now() + QUIET_MS.afterOutput];
  }
}

async function openPort(sandbox: Sandbox, given: number | undefined, ctx: SessionContext): Promise<string> {
  const listening = given ? [given] : await sandbox.listening();
  const [port] = listening;
  if (!port || listening.length > 1) {
    const known = port ? `Jobs listen on ${listening.join(", ")}` : "No job listens on any yet";
    throw new PerdureError("invalid-input", `Give the port to open. ${known}.`);
  }
  const text = `Port ${port} of the sandbox is open at ${await sandbox.openPort(port)}`;
  ctx.notice(text);
  return `${text} for the user. Commands still use 127.0.0.1:${port}.`;
}
