import { mkdirSync, realpathSync, writeFileSync } from "node:fs";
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
import type { Span } from "../../workspace/changes.ts";
import { WorkspaceCopy } from "../../workspace/copy.ts";
import { addToLedger } from "../../workspace/ledger.ts";
import { readablePath } from "../../workspace/paths.ts";
import { mergeOnto, Transactions } from "../../workspace/transaction.ts";
import { runCommand, withExitCode } from "../goal/commands.ts";
import { hiddenIn } from "../history/hidden.ts";
import { snapshotsOf } from "../history/interval.ts";
import { recorderOf, rootOf } from "../history/recorder.ts";
import { resultShaping } from "../results.ts";
import { childOf } from "../subagents/child.ts";
import type { Role } from "../subagents/files.ts";
import { bashTool } from "../tools/bash.ts";
import type { Workbench } from "../workbench.ts";
import { COPY, copiesFolder, copyOf, JOURNAL, LABEL, type Label, removeAll, type Task } from "./copies.ts";
import isolated from "./isolated.md";

const RETRY = { recovery: "retry" } as const;
/** How often a change is merged again because the workspace moved on meanwhile. Each other writer can cost one. */
const MAX_ROUNDS = 64;

/** The coding agent's workbench, and the same agent in another folder that can also read some others. */
export interface Workshop {
  bench: Workbench;
  elsewhere(workspace: string, readable: string[]): { agent: Agent; bench: Workbench };
  modelFor(id: string): Model;
}

/** A change against the workspace as it was at `from`, or why there is none. */
type Prepared = Span | { conflicts: string[] } | { failedCheck: string };
type Commit = { landed: string[] } | { blocked: string[] } | { conflicts: string[] };
type Refusal = Exclude<Prepared, Span>;

/** One subagent's copy of the workspace, and the way of its change back. Each method is made of steps of a workflow. */
export class Writer {
  readonly #workshop: Workshop;
  readonly #ctx: WorkflowContext;
  readonly #name: string;
  readonly #folder: string;
  #label: Label = { base: "", readable: [] };
  #own?: ReturnType<Workshop["elsewhere"]>;

  /** `name` tells the writers of one call apart. */
  constructor(workshop: Workshop, ctx: WorkflowContext, name = "copy") {
    const { mode, confinement } = workshop.bench;
    if (copyOf(ctx) || mode === "read-only" || confinement.policy.tier?.kind === "ssh") {
      throw new PerdureError(
        "no-copy",
        "No copy can be made of a workspace that is itself a copy, read-only or remote.",
      );
    }
    this.#workshop = workshop;
    this.#ctx = ctx;
    this.#name = name;
    this.#folder = join(copiesFolder(confinement.home, ctx), `${keyOf(ctx, ctx.callId)}-${name}`);
  }

  /** Makes the copy, and gives the agent that works in it. With `task`, its work is kept if the call is cancelled. */
  async open(role: Role, { model, task }: { model?: string; task?: Task } = {}): Promise<Agent> {
    const { base, readable } = await this.#step("make", async (ctx) => {
      await removeAll(this.#folder);
      const base = await this.#inTurn(ctx, () => this.#snapshots(ctx).take());
      const readable = await this.#copy(ctx).fill(base);
      this.#writeLabel({ base, readable, task });
      return { base, readable };
    });
    // Replayed code gets here after the copy is gone, too.
    const work = join(this.#folder, "work");
    mkdirSync(work, { recursive: true });
    this.#label = { base, readable, task };
    this.#own = this.#workshop.elsewhere(work, readable);
    const child = childOf(this.#own.agent, {
      ...role,
      instructions: [isolated.trim(), role.instructions].join("\n\n").trim(),
    });
    const marking = {
      notes: async (ctx: SessionContext) => (copyOf(ctx) ? [] : ctx.remember(COPY, realpathSync(work)).then(() => [])),
    };
    return agent({
      ...child,
      model: model ? this.#workshop.modelFor(model) : child.model,
      extensions: [marking, ...(child.extensions ?? []), resultShaping(this.#own.bench)],
    });
  }

  /** What the subagent has changed. It stays in the snapshots when the copy is gone. */
  collect(): Promise<Span> {
    return this.#step("collect", async (ctx) => {
      await this.#stopAll(ctx);
      const { base } = this.#label;
      const end = await this.#copy(ctx).collect(base);
      this.#writeLabel({ ...this.#label, end });
      return { from: base, to: end };
    });
  }

  /** Merges the change against the workspace as it now is, and checks the result in the copy. It changes no file. */
  async prepare(change: Span, check?: string): Promise<Prepared> {
    const prepared = await this.#step("merge", async (ctx): Promise<Prepared> => {
      const merged = await this.#inTurn(ctx, () => this.#merge(change, ctx));
      if (!check || !("to" in merged)) return merged;
      await this.#stopAll(ctx);
      await this.#copy(ctx).reset(merged.to);
      return merged;
    });
    if (!check || !("to" in prepared) || !this.#own) return prepared;
    const { passed, output } = await runCommand(
      this.#ctx,
      { ...withExitCode(bashTool(this.#own.bench)), ...IN_COPY },
      check,
    );
    return passed ? prepared : { failedCheck: output };
  }

  /** Lands the change whole, or says why not. What lands is what was checked. Gives the files that it changed. */
  async land(change: Span, check?: string, first?: Span): Promise<string[] | Refusal> {
    let blocked: string[] = [];
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const checked = check ? (!round && first) || (await this.prepare(change, check)) : undefined;
      if (checked && !("to" in checked)) return checked;
      const outcome = await this.#step("land", (ctx) => this.#inTurn(ctx, () => this.#commit(change, checked, ctx)));
      if ("landed" in outcome) return outcome.landed;
      // What is in the way twice is not an edit of the moment, but something that no snapshot holds.
      if (!("blocked" in outcome)) return outcome;
      if (outcome.blocked.length && `${outcome.blocked}` === `${blocked}`) break;
      blocked = outcome.blocked;
    }
    return { conflicts: blocked };
  }

  patch(change: Span): Promise<string> {
    return this.#step("patch", (ctx) => patchOf(this.#workshop, change, ctx));
  }

  async remove(): Promise<void> {
    await this.#step("remove", async (ctx) => {
      await this.#stopAll(ctx);
      await removeAll(this.#folder);
    });
  }

  async #merge(change: Span, ctx: ToolContext): Promise<Span | { conflicts: string[] }> {
    const snapshots = this.#snapshots(ctx);
    const now = await snapshots.take();
    const { merged, conflicts } = await mergeOnto(snapshots, change, now);
    // The copy's sandbox holds to the same rules, but not to those that name the workspace by its path.
    const { bench } = this.#workshop;
    const isDenied = hiddenIn({ workspace: bench.workspace, denyRead: bench.confinement.current().denyWrite });
    const paths = (await snapshots.changes(now, merged)).map(({ path }) => readablePath(path));
    const clashes = [...conflicts.map(readablePath), ...paths.filter((path) => isDenied(join(bench.workspace, path)))];
    return clashes.length ? { conflicts: clashes } : { from: now, to: merged };
  }

  async #commit(change: Span, checked: Span | undefined, ctx: ToolContext): Promise<Commit> {
    const snapshots = this.#snapshots(ctx);
    const transactions = this.#transactions(ctx);
    const key = keyOf(ctx, ctx.callId);
    const names = async ({ from, to }: Span) =>
      (await snapshots.changes(from, to)).map(({ path }) => readablePath(path));
    let blocked = transactions.outcomeOf(key);
    if (!blocked) {
      const merged = await this.#merge(change, ctx);
      if (!("to" in merged)) return merged;
      if (checked && checked.to !== merged.to) return { blocked: [] };
      const changes = await snapshots.changes(merged.from, merged.to);
      blocked = await transactions.commit(key, changes, async () => {
        await recorderOf(ctx, this.#workshop.bench.confinement).beforeChange(rootOf(ctx), changes);
        addToLedger(snapshots.site.store.directory, snapshots.site.owner, { changes, by: "agent" });
      });
    }
    return blocked.length ? { blocked: blocked.map(readablePath) } : { landed: await names(change) };
  }

  /** One writer at a time looks at the workspace or changes it, and never while another's change is half made. */
  #inTurn<T>(ctx: ToolContext, work: () => Promise<T>): Promise<T> {
    const queue = ctx.resource("merges", () => ({ last: Promise.resolve() as Promise<unknown>, close() {} }));
    const done = queue.last.then(() => this.#transactions(ctx).recover()).then(work);
    queue.last = done.catch(() => {});
    return done;
  }

  /** A job of the subagent's could otherwise swap a folder for a link while git, outside the sandbox, works there. */
  async #stopAll(ctx: ToolContext): Promise<void> {
    await this.#own?.bench.ownHands(ctx).close();
  }

  #writeLabel(label: Label): void {
    writeFileSync(join(this.#folder, LABEL), JSON.stringify(label));
  }

  #step<T>(name: string, run: (ctx: ToolContext) => Promise<T>): Promise<T> {
    // What a step may give is checked where the type is known, and each of these gives plain JSON.
    return this.#ctx.step<T>(`${this.#name}.${name}`, run as never, RETRY);
  }

  #snapshots(ctx: ToolContext) {
    return snapshotsFor(this.#workshop, ctx);
  }

  #copy(ctx: ToolContext): WorkspaceCopy {
    return new WorkspaceCopy(this.#snapshots(ctx), this.#folder);
  }

  #transactions(ctx: ToolContext): Transactions {
    return new Transactions(this.#snapshots(ctx), join(this.#folder, "..", JOURNAL));
  }
}

/** Tells the session's history that a command cannot have changed the workspace. */
const IN_COPY = { inCopy: true };

/** Names a call among those of its whole tree of sessions. */
export const keyOf = (ctx: SessionContext, call: string) => `${ctx.session.id.slice(0, 8)}-${call}`;

export function snapshotsFor({ bench: { confinement } }: Workshop, ctx: SessionContext) {
  return snapshotsOf(recorderOf(ctx, confinement).place, confinement.home, rootOf(ctx).session.id);
}

export async function patchOf(workshop: Workshop, { from, to }: Span, ctx: ToolContext): Promise<string> {
  return String(await snapshotsFor(workshop, ctx).patch(from, to));
}

export function describeRefusal(refusal: Refusal): string {
  if ("failedCheck" in refusal) return `the check failed on the merged result:\n${refusal.failedCheck}`;
  const { conflicts } = refusal;
  return conflicts.length
    ? `it clashes with the workspace in ${conflicts.join(", ")}.`
    : "the workspace kept changing.";
}
