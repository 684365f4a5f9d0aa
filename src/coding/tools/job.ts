import { setTimeout as pause } from "node:timers/promises";
import { PerdureError, type SessionContext, type ToolContext, tool } from "../../index.ts";
import type { Receipt, Sandbox } from "../../sandbox/sandbox.ts";
import { projectRegistries } from "../local-ports.ts";
import { settleTraffic } from "../network.ts";
import type { Workbench } from "../workbench.ts";
import type { BashInput } from "./bash.ts";
import { inputOf } from "./input.ts";
import { describeReceipt } from "./receipt.ts";

interface Job {
  id: number;
  key: string;
  /** Its first words. */
  command: string;
  /** How many bytes of its output the model has had. */
  read: number;
  /** The hands that run it. Absent once the model knows that it has ended. */
  hands?: string;
}

interface JobInput {
  action: "read" | "stop" | "open";
  id?: number;
  wait?: number;
  port?: number;
}

const JOBS = "jobs";
const MAX_RUNNING = 16;
const KEPT_ENDED = 4;
const MAX_WAIT_SECONDS = 240;
const POLL_INTERVAL = 200;

const jobsOf = (ctx: SessionContext) => ctx.recall<Job[]>(JOBS) ?? [];
const label = ({ id, command }: Job) => `${id} (${command})`;

function save(ctx: SessionContext, ...changed: Job[]): Promise<void> {
  const jobs = [...new Map([...jobsOf(ctx), ...changed].map((job) => [job.id, job])).values()];
  const forgotten = jobs.filter(({ hands }) => !hands).slice(0, -KEPT_ENDED);
  const kept = jobs.filter((job) => !forgotten.includes(job));
  return ctx.remember(JOBS, kept, { local: true });
}

export async function startJob(bench: Workbench, input: BashInput, ctx: ToolContext): Promise<string> {
  const { command, timeout, outside } = input;
  const hands = bench.ownHands(ctx);
  const sandbox = await hands.sandbox(ctx);
  const running = sandbox.jobs();
  if (running.length >= MAX_RUNNING) {
    throw new PerdureError("too-many-jobs", `${MAX_RUNNING} jobs are running already. Stop one first.`);
  }
  const key = ctx.idempotencyKey;
  const hostPorts = hands.network.hostPorts(projectRegistries(bench.workspace));
  await sandbox.start({
    command,
    key,
    hostPorts,
    timeout: timeout ? timeout * 1000 : undefined,
    outside: Boolean(outside),
  });
  const ended = jobsOf(ctx).filter((job) => job.hands === hands.id && !running.includes(job.key));
  const id = (jobsOf(ctx).at(-1)?.id ?? 0) + 1;
  const job = { id, key, command: [...command].slice(0, 60).join(""), read: 0, hands: hands.id };
  await save(ctx, ...ended.map(({ hands: _, ...rest }) => rest), job);
  return `Started job ${id}.`;
}

/** Tells the model of the jobs that died with an earlier sandbox. */
export async function reportLostJobs(bench: Workbench, ctx: SessionContext): Promise<void> {
  const lost = jobsOf(ctx).filter(({ hands }) => hands && hands !== bench.ownHands(ctx).id);
  if (!lost.length) return;
  const names = lost.map(label).join(", ");
  ctx.note(`The sandbox was rebuilt. These jobs are no longer running: ${names}. Start again any that you need.`);
  await save(ctx, ...lost.map(({ hands: _, ...job }) => job));
}

export const jobTool = (bench: Workbench) =>
  tool({
    name: "job",
    description: "Read a background job's new output, stop the job, or open a sandbox port to the user's browser.",
    input: inputOf<JobInput>(["action"], {
      action: { type: "string", enum: ["read", "stop", "open"] },
      id: { type: "integer" },
      wait: { type: "number", description: "Seconds to wait for it to end" },
      port: { type: "integer", minimum: 1, maximum: 65535 },
    }),
    readOnly: ({ action }) => action === "read",
    recovery: "retry",
    // A page in the user's browser can reach any host.
    traits: ({ action }) => (action === "open" ? { sends: true } : bench.traits),
    async run({ action, id, wait = 0, port }, ctx) {
      const hands = bench.ownHands(ctx);
      const sandbox = await hands.sandbox(ctx);
      if (action === "open") return openPort(sandbox, port, ctx);
      const job = findJob(id, ctx);
      const [receipt, traffic] = await hands.network.watch(ctx, async () => {
        if (action === "stop") await sandbox.stop(job.key);
        else await untilEnded(sandbox, job, wait, ctx.signal);
        return sandbox.receipt(job.key, { from: job.read });
      });
      if (!receipt) throw new PerdureError("no-job", `Job ${label(job)} ran elsewhere, and its output is not here.`);
      const [host] = traffic.reached;
      if (host) ctx.addTaint({ untrusted: host });
      await save(ctx, { ...job, read: receipt.output.bytes, hands: isRunning(receipt) ? job.hands : undefined });
      const succeeded = receipt.ending.kind === "exited" && !receipt.ending.code;
      return describeReceipt(receipt, [succeeded ? "Exit code 0" : "", ...(await settleTraffic(traffic, ctx))]);
    },
  });

const isRunning = ({ ending }: Receipt) => ending.kind === "running";

function findJob(id: number | undefined, ctx: SessionContext): Job {
  const jobs = jobsOf(ctx);
  const job = id === undefined && jobs.length === 1 ? jobs[0] : jobs.find((one) => one.id === id);
  if (job) return job;
  const known = jobs.length ? `Give the id of one of these: ${jobs.map(label).join(", ")}` : "None was started";
  throw new PerdureError("no-job", `There is no such job. ${known}.`);
}

async function untilEnded(sandbox: Sandbox, { key }: Job, seconds: number, signal: AbortSignal): Promise<void> {
  const deadline = performance.now() + Math.min(seconds, MAX_WAIT_SECONDS) * 1000;
  while (sandbox.jobs().includes(key) && performance.now() < deadline)
    await pause(POLL_INTERVAL, undefined, { signal });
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
