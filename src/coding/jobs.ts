// A session's background jobs, and the notifications when they end.

import type { Extension, SessionContext } from "../index.ts";
import type { Ending } from "../sandbox/sandbox.ts";
import type { CodingContext } from "./coding-context.ts";
import type { SandboxHandle } from "./sandbox-handle.ts";

export interface Job {
  id: number;
  key: string;
  /** The start of the command line. */
  command: string;
  /** How many bytes of its output the model has had. */
  read: number;
  tty?: boolean;
  outside?: boolean;
  /** The id of the `SandboxHandle` that runs it. Absent once the model knows that it has ended. */
  hands?: string;
}

/** The session that started a sandbox's jobs, if it is idle, and whether a job has ended since its last step. */
interface JobWatch {
  idleSession?: SessionContext;
  hasEndedJob?: boolean;
}

const JOBS = "jobs";
const MAX_ENDED_JOBS = 16;
const watches = new WeakMap<SandboxHandle, JobWatch>();

export const jobsOf = (ctx: SessionContext) => ctx.recall<Job[]>(JOBS) ?? [];
export const jobLabel = ({ id, command }: Job) => `${id} (${command})`;

export function saveJobs(ctx: SessionContext, ...changed: Job[]): Promise<void> {
  const jobs = [...new Map([...jobsOf(ctx), ...changed].map((job) => [job.id, job])).values()];
  const forgotten = jobs.filter((job) => !job.hands).slice(0, -MAX_ENDED_JOBS);
  const kept = jobs.filter((job) => !forgotten.includes(job));
  return ctx.remember(JOBS, kept, { local: true });
}

/** Records a command that has begun to run in the background. */
export async function addJob(
  handle: SandboxHandle,
  given: Omit<Job, "id" | "hands">,
  ctx: SessionContext,
): Promise<Job> {
  const sandbox = await handle.sandbox(ctx);
  const command = given.command
    .trim()
    .replace(/\s+/g, " ")
    .replace(/^(.{60}).+/u, "$1…");
  const job = { ...given, id: (jobsOf(ctx).at(-1)?.id ?? 0) + 1, command, hands: handle.id };
  const watch = watches.get(handle) ?? {};
  watches.set(handle, watch);
  void sandbox.ended(job.key).then((ending) => {
    const text = ending && describeEnd(job, ending);
    if (!text) return;
    ctx.notice(text);
    if (ctx.parent) return;
    watch.hasEndedJob = true;
    wake(watch);
  });
  await saveJobs(ctx, job);
  return job;
}

/** Undefined for a job that was stopped or lost. */
function describeEnd(job: Job, ending: Ending): string | undefined {
  if (ending.kind === "exited") return `Job ${jobLabel(job)} ended with exit code ${ending.code}.`;
  if (ending.kind === "timeout") return `Job ${jobLabel(job)} was killed at its timeout.`;
  return ending.kind === "limit" ? `Job ${jobLabel(job)} ended. ${ending.message}` : undefined;
}

function wake(watch: JobWatch): void {
  if (!watch.hasEndedJob || !watch.idleSession) return;
  watch.hasEndedJob = false;
  watch.idleSession.wake("A background job has ended. Continue if you were waiting for it, or else say so in a line.");
}

/** Tells the model which jobs have ended. Their output is read only through `job`, so that guardrails see it. */
export const jobNotifications = (coding: CodingContext): Extension => ({
  async notes(ctx) {
    const handle = coding.mainHandle(ctx);
    const watch = ctx.parent ? undefined : watches.get(handle);
    if (watch) [watch.idleSession, watch.hasEndedJob] = [undefined, false];
    await reportEnded(handle, ctx);
    return [];
  },
  async rest(ctx) {
    const watch = ctx.parent ? undefined : watches.get(coding.mainHandle(ctx));
    if (!watch) return;
    watch.idleSession = ctx;
    watch.hasEndedJob &&= jobsOf(ctx).some((job) => job.hands);
    wake(watch);
  },
});

async function reportEnded(handle: SandboxHandle, ctx: SessionContext): Promise<void> {
  const open = jobsOf(ctx).filter((job) => job.hands);
  if (!open.length) return;
  const sandbox = await handle.sandbox(ctx).catch(() => undefined);
  const ended = open.filter(({ key }) => !sandbox?.jobs().includes(key));
  const lost: Job[] = [];
  for (const job of ended) {
    const receipt = await sandbox?.receipt(job.key, { from: job.read }).catch(() => undefined);
    const text = receipt && describeEnd(job, receipt.ending);
    if (text) ctx.note(receipt.output.bytes > job.read ? `${text} Read its output with job.` : text);
    else if (receipt?.ending.kind !== "aborted") lost.push(job);
  }
  if (lost.length) {
    const names = lost.map(jobLabel).join(", ");
    ctx.note(`The sandbox was rebuilt. These jobs are no longer running: ${names}. Start again any that you need.`);
  }
  if (ended.length) await saveJobs(ctx, ...ended.map(({ hands: _, ...job }) => job));
}
