import { mkdirSync, realpathSync } from "node:fs";
import { join } from "node:path";
import {
  type Agent,
  agent,
  type Model,
  PerdureError,
  type SessionContext,
  type ToolContext,
  type WorkflowContext,
} from "../../index.ts";
import { writeAtomically } from "../../settings/write-atomically.ts";
import type { ChangeSpan } from "../../workspace/changes.ts";
import { WorkspaceCopy } from "../../workspace/copy.ts";
import { addToLedger } from "../../workspace/ledger.ts";
import { readablePath } from "../../workspace/paths.ts";
import { followSnapshot } from "../../workspace/saved.ts";
import type { Snapshots } from "../../workspace/snapshots.ts";
import { mergeOnto, Transactions } from "../../workspace/transaction.ts";
import type { CodingContext } from "../coding-context.ts";
import { runCommand, withExitCode } from "../goal/commands.ts";
import { hiddenIn } from "../history/hidden.ts";
import { snapshotsOf } from "../history/interval.ts";
import { recorderOf } from "../history/recorder.ts";
import { RETRY, rootOf } from "../records.ts";
import { resultShaping } from "../results.ts";
import { childOf } from "../subagents/child.ts";
import type { Role } from "../subagents/roles.ts";
import { bashTool } from "../tools/bash.ts";
import {
  COPY,
  type CopyMetadata,
  type CopyTask,
  copiesFolder,
  copyOf,
  JOURNAL_FILE,
  METADATA_FILE,
  removeAll,
} from "./copies.ts";
import isolated from "./isolated.md";

/** How often a change is merged again because the workspace changed meanwhile. Each other writer can cause one. */
const MAX_ROUNDS = 64;

/** The coding agent's context, and a way to build the same agent in a copy of the workspace. */
export interface AgentFactory {
  coding: CodingContext;
  inCopy(workspace: string, readable: string[]): { agent: Agent; coding: CodingContext };
  modelFor(id: string): Model;
}

/** A change against the workspace as it was at `from`, or why there is none. */
type Prepared = ChangeSpan | { conflicts: string[] } | { failedCheck: string };
type MergeOutcome = { landed: string[] } | { blocked: string[] } | { conflicts: string[] };
type MergeRefusal = Exclude<Prepared, ChangeSpan>;

/** One subagent's copy of the workspace, and the merge of its change. Each method runs as workflow steps. */
export class IsolatedWriter {
  readonly #factory: AgentFactory;
  readonly #ctx: WorkflowContext;
  readonly #name: string;
  readonly #folder: string;
  #metadata: CopyMetadata = { base: "", readable: [] };
  #inCopy?: ReturnType<AgentFactory["inCopy"]>;

  /** `name` tells the writers of one call apart. */
  constructor(factory: AgentFactory, ctx: WorkflowContext, name = "copy") {
    const { mode, confinement } = factory.coding;
    if (copyOf(ctx) || mode === "read-only" || confinement.policy.tier?.kind === "ssh") {
      throw new PerdureError(
        "no-copy",
        "No copy can be made of a workspace that is itself a copy, read-only or remote.",
      );
    }
    this.#factory = factory;
    this.#ctx = ctx;
    this.#name = name;
    this.#folder = join(copiesFolder(confinement.home, ctx), `${keyOf(ctx, ctx.callId)}-${name}`);
  }

  /** Makes the copy, and returns the agent that works in it. With `task`, its work is kept if the call is cancelled. */
  async open(role: Role, { model, task }: { model?: string; task?: CopyTask } = {}): Promise<Agent> {
    const { base, readable } = await this.#step("make", async (ctx) => {
      await removeAll(this.#folder);
      const base = await this.#withMergeLock(ctx, () => this.#snapshots(ctx).take());
      const readable = await this.#copy(ctx).fill(base);
      this.#writeMetadata({ base, readable, task });
      return { base, readable };
    });
    // Replayed code gets here after the copy is gone, too.
    const work = join(this.#folder, "work");
    mkdirSync(work, { recursive: true });
    this.#metadata = { base, readable, task };
    this.#inCopy = this.#factory.inCopy(work, readable);
    const child = childOf(this.#inCopy.agent, {
      ...role,
      instructions: [isolated.trim(), role.instructions].join("\n\n").trim(),
    });
    const recordCopy = {
      notes: async (ctx: SessionContext) => (copyOf(ctx) ? [] : ctx.remember(COPY, realpathSync(work)).then(() => [])),
    };
    return agent({
      ...child,
      model: model ? this.#factory.modelFor(model) : child.model,
      extensions: [recordCopy, ...(child.extensions ?? []), resultShaping(this.#inCopy.coding)],
    });
  }

  /** What the subagent has changed. It stays in the snapshots when the copy is gone, except for `ignoredFiles`. */
  async collect(): Promise<{ change: ChangeSpan; ignoredFiles: string[] }> {
    const { ignoredFiles = [], ...change } = await this.#step("collect", async (ctx) => {
      await this.#stopSandbox(ctx);
      const { base } = this.#metadata;
      const copy = this.#copy(ctx);
      const end = await copy.collect(base);
      this.#writeMetadata({ ...this.#metadata, end });
      return { from: base, to: end, ignoredFiles: await copy.changedIgnored() };
    });
    this.#metadata.end = change.to;
    return { change, ignoredFiles };
  }

  /** Merges the change against the workspace as it now is, and checks the result in the copy. It changes no file. */
  async prepare(change: ChangeSpan, check?: string): Promise<Prepared> {
    const prepared = await this.#step("merge", async (ctx): Promise<Prepared> => {
      const merged = await this.#withMergeLock(ctx, () => this.#merge(change, ctx));
      if (!check || !("to" in merged)) return merged;
      await this.#stopSandbox(ctx);
      await this.#copy(ctx).reset(merged.to);
      return merged;
    });
    if (!check || !("to" in prepared) || !this.#inCopy) return prepared;
    const { passed, output } = await runCommand(
      this.#ctx,
      { ...withExitCode(bashTool(this.#inCopy.coding)), ...IN_COPY },
      check,
    );
    return passed ? prepared : { failedCheck: output };
  }

  /** Applies the change atomically, exactly as it was checked. Returns the changed files, or why it was refused. */
  async apply(change: ChangeSpan, check?: string, first?: ChangeSpan): Promise<string[] | MergeRefusal> {
    let blocked: string[] = [];
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const checked = check ? (!round && first) || (await this.prepare(change, check)) : undefined;
      if (checked && !("to" in checked)) return checked;
      const outcome = await this.#step("land", (ctx) =>
        this.#withMergeLock(ctx, () => this.#commit(change, checked, ctx)),
      );
      if ("landed" in outcome) return outcome.landed;
      if ("conflicts" in outcome) return outcome;
      // If the same files block it twice, the cause is not a concurrent edit but a file that no snapshot holds.
      if (outcome.blocked.length && `${outcome.blocked}` === `${blocked}`) break;
      blocked = outcome.blocked;
    }
    return { conflicts: blocked };
  }

  patch(change: ChangeSpan): Promise<string> {
    return this.#step("patch", (ctx) => patchOf(this.#factory, change, ctx));
  }

  async remove(): Promise<void> {
    await this.#step("remove", async (ctx) => {
      await this.#stopSandbox(ctx);
      await removeAll(this.#folder);
    });
  }

  async #merge(change: ChangeSpan, ctx: ToolContext): Promise<ChangeSpan | { conflicts: string[] }> {
    const snapshots = this.#snapshots(ctx);
    const now = await snapshots.take();
    const { merged, conflicts } = await mergeOnto(snapshots, change, now);
    // The copy's sandbox has the same deny rules, but those with the workspace's absolute path do not match there.
    const { coding } = this.#factory;
    const isDenied = hiddenIn({ workspace: coding.workspace, denyRead: coding.confinement.current().denyWrite });
    const paths = await changedPaths(snapshots, { from: now, to: merged });
    const blocked = [...conflicts.map(readablePath), ...paths.filter((path) => isDenied(join(coding.workspace, path)))];
    return blocked.length ? { conflicts: blocked } : { from: now, to: merged };
  }

  async #commit(change: ChangeSpan, checked: ChangeSpan | undefined, ctx: ToolContext): Promise<MergeOutcome> {
    const snapshots = this.#snapshots(ctx);
    const transactions = this.#transactions(ctx);
    const key = keyOf(ctx, ctx.callId);
    let blocked = transactions.outcomeOf(key);
    if (!blocked) {
      const merged = await this.#merge(change, ctx);
      if (!("to" in merged)) return merged;
      if (checked && checked.to !== merged.to) return { blocked: [] };
      const changes = await snapshots.changes(merged.from, merged.to);
      blocked = await transactions.commit(key, changes, async () => {
        this.#writeMetadata({ ...this.#metadata, end: change.to, transaction: key });
        await recorderOf(ctx, this.#factory.coding.confinement).beforeChange(rootOf(ctx), changes);
        addToLedger(snapshots.context.store.directory, snapshots.context.owner, { changes, by: "agent" });
      });
    }
    return blocked.length ? { blocked: blocked.map(readablePath) } : { landed: await changedPaths(snapshots, change) };
  }

  /** One writer at a time looks at the workspace or changes it, and never while another's change is half made. */
  #withMergeLock<T>(ctx: ToolContext, work: () => Promise<T>): Promise<T> {
    const queue = ctx.resource("merges", () => ({ last: Promise.resolve() as Promise<unknown>, close() {} }));
    const done = queue.last.then(() => this.#transactions(ctx).recover()).then(work);
    queue.last = done.catch(() => {});
    return done;
  }

  /** A job of the subagent's could otherwise swap a folder for a link while git, outside the sandbox, works there. */
  async #stopSandbox(ctx: ToolContext): Promise<void> {
    await this.#inCopy?.coding.mainHandle(ctx).close();
  }

  #writeMetadata(metadata: CopyMetadata): void {
    writeAtomically(join(this.#folder, METADATA_FILE), JSON.stringify(metadata));
  }

  #step<T>(name: string, run: (ctx: ToolContext) => Promise<T>): Promise<T> {
    // The cast is safe, since each of these steps returns plain JSON.
    return this.#ctx.step<T>(`${this.#name}.${name}`, run as never, RETRY);
  }

  #snapshots(ctx: ToolContext) {
    return snapshotsFor(this.#factory, ctx, this.#metadata.end ?? this.#metadata.base);
  }

  #copy(ctx: ToolContext): WorkspaceCopy {
    return new WorkspaceCopy(this.#snapshots(ctx), this.#folder);
  }

  #transactions(ctx: ToolContext): Transactions {
    return new Transactions(this.#snapshots(ctx), join(this.#folder, "..", JOURNAL_FILE));
  }
}

const changedPaths = async (snapshots: Snapshots, { from, to }: ChangeSpan) =>
  (await snapshots.changes(from, to)).map(({ path }) => readablePath(path));

/** Tells the session's history that a command cannot have changed the workspace. */
const IN_COPY = { inCopy: true };

/** Identifies a call within its whole tree of sessions. */
export const keyOf = (ctx: SessionContext, call: string) => `${ctx.session.id.slice(0, 8)}-${call}`;

/** `needed` is a snapshot that must be among them, even if the workspace has been moved since it was taken. */
export function snapshotsFor({ coding: { confinement } }: AgentFactory, ctx: SessionContext, needed?: string) {
  const snapshots = snapshotsOf(recorderOf(ctx, confinement).location, confinement.home, rootOf(ctx).session.id);
  if (needed) followSnapshot(snapshots.context, needed);
  return snapshots;
}

export async function patchOf(factory: AgentFactory, { from, to }: ChangeSpan, ctx: ToolContext): Promise<string> {
  return String(await snapshotsFor(factory, ctx, to).patch(from, to));
}

export function describeRefusal(refusal: MergeRefusal): string {
  if ("failedCheck" in refusal) return `the check failed on the merged result:\n${refusal.failedCheck}`;
  const { conflicts } = refusal;
  return conflicts.length
    ? `it clashes with the workspace in ${conflicts.join(", ")}.`
    : "the workspace kept changing.";
}
