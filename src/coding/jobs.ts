// A session's background jobs, and how their ends are told.

import type { Extension, SessionContext } from "../index.ts";
import type { Ending } from "../sandbox/sandbox.ts";
import type { Hands } from "./hands.ts";
import type { Workbench } from "./workbench.ts";

export interface Job {
  id: number;
  key: string;
  /** Its first words. */
  command: string;
  /** How many bytes of its output the model has had. */
  read: number;
  tty?: boolean;
  outside?: boolean;
  /** The hands that run it. Absent once the model knows that it has ended. */
  hands?: string;
}

/** The session that started a sandbox's jobs, if it is at rest, and whether one has ended since its last step. */
interface Watch {
  resting?: SessionContext;
  hasNews?: boolean;
}

const JOBS = "jobs";
const KEPT_ENDED = 16;
const watches = new WeakMap<Hands, Watch>();

export const jobsOf = (ctx: SessionContext) => ctx.recall<Job[]>(JOBS) ?? [];
export const label = ({ id, command }: Job) => `${id} (${command})`;

export function saveJobs(ctx: SessionContext, ...changed: Job[]): Promise<void> {
  const jobs = [...new Map([...jobsOf(ctx), ...changed].map((job) => [job.id, job])).values()];
  const forgotten = jobs.filter(({ hands }) => !hands).slice(0, -KEPT_ENDED);
  const kept = jobs.filter((job) => !forgotten.includes(job));
  return ctx.remember(JOBS, kept, { local: true });
}

/** Records a command that has begun to run in the background. */
export async function addJob(hands: Hands, given: Omit<Job, "id" | "hands">, ctx: SessionContext): Promise<Job> {
  const sandbox = await hands.sandbox(ctx);
  const command = given.command
    .trim()
    .replace(/\s+/g, " ")
    .replace(/^(.{60}).+/u, "$1…");
  const job = { ...given, id: (jobsOf(ctx).at(-1)?.id ?? 0) + 1, command, hands: hands.id };
  const watch = watches.get(hands) ?? {};
  watches.set(hands, watch);
  void sandbox.ended(job.key).then((ending) => {
    const text = ending && describeEnd(job, ending);
    if (!text) return;
    ctx.notice(text);
    if (ctx.parent) return;
    watch.hasNews = true;
    wake(watch);
  });
  await saveJobs(ctx, job);
  return job;
}

/** Nothing is said of a job that was stopped or lost. */
function describeEnd(job: Job, ending: Ending): string | undefined {
  if (ending.kind === "exited") return `Job ${label(job)} ended with exit code ${ending.code}.`;
  if (ending.kind === "timeout") return `Job ${label(job)} was killed at its timeout.`;
  return ending.kind === "limit" ? `Job ${label(job)} ended. ${ending.message}` : undefined;
}

function wake(watch: Watch): void {
  if (!watch.hasNews || !watch.resting) return;
  watch.hasNews = false;
  watch.resting.wake("A background job has ended. Go on if you were waiting for it, or else say so in a line.");
}

/** Tells the model of the jobs that have ended, before its next step. Their output stays behind `job`, and its guardrails. */
export const jobEnds = (bench: Workbench): Extension => ({
  async notes(ctx) {
    const hands = bench.ownHands(ctx);
    const watch = ctx.parent ? undefined : watches.get(hands);
    if (watch) Object.assign(watch, { resting: undefined, hasNews: false });
    await reportEnded(hands, ctx);
    return [];
  },
  async rest(ctx) {
    const watch = ctx.parent ? undefined : watches.get(bench.ownHands(ctx));
    if (!watch) return;
    watch.resting = ctx;
    watch.hasNews &&= jobsOf(ctx).some(({ hands }) => hands);
    wake(watch);
  },
});

async function reportEnded(hands: Hands, ctx: SessionContext): Promise<void> {
  const open = jobsOf(ctx).filter((job) => job.hands);
  if (!open.length) return;
  const sandbox = await hands.sandbox(ctx).catch(() => undefined);
  const ended = open.filter(({ key }) => !sandbox?.jobs().includes(key));
  const lost: Job[] = [];
  for (const job of ended) {
    const receipt = await sandbox?.receipt(job.key, { from: job.read }).catch(() => undefined);
    const text = receipt && describeEnd(job, receipt.ending);
    if (text) ctx.note(receipt.output.bytes > job.read ? `${text} Read its output with job.` : text);
    else if (receipt?.ending.kind !== "aborted") lost.push(job);
  }
  if (lost.length) {
    const names = lost.map(label).join(", ");
    ctx.note(`The sandbox was rebuilt. These jobs are no longer running: ${names}. Start again any that you need.`);
  }
  if (ended.length) await saveJobs(ctx, ...ended.map(({ hands: _, ...job }) => job));
}
