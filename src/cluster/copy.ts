import { randomUUID } from "node:crypto";
import { text } from "../core/content.ts";
import { messageOf } from "../core/errors.ts";
import { draft } from "../core/events.ts";
import { runOf } from "../runtime/run.ts";
import type { Attachments, SessionKey } from "../store/store.ts";
import type { SessionContext } from "../tools/context.ts";
import type { Extension } from "../tools/extension.ts";
import { settingFor } from "../tools/tool.ts";
import { MOVED, SAVED, type Saved } from "../workspace/records.ts";
import { RepositorySnapshots } from "../workspace/repositories.ts";
import type { Snapshots } from "../workspace/snapshots.ts";
import moved from "./moved.md";

/** The session that a copy belongs to, and where it is saved. */
export interface CopyOwner {
  session: SessionKey;
  attachments: Attachments;
}

const rootOf = (ctx: SessionContext): SessionContext => (ctx.parent ? rootOf(ctx.parent) : ctx);

/** One session's workspace folder on this machine, saved so that any other machine can rebuild it. */
export class Copy {
  readonly folder: string;
  /** False while an epoch is working. An epoch that did not end normally may leave the copy half changed. */
  isConsistent = true;
  readonly #snapshots: Snapshots;
  readonly #repositories: RepositorySnapshots;
  #saved: Saved = { packs: [] };
  /** The objects in each of the saved packs. */
  #packed: string[][] = [];
  #wasRestored = false;
  #mayHaveChanged = false;
  #queue: Promise<unknown> = Promise.resolve();
  #closeSandbox?: () => Promise<void>;

  constructor(snapshots: Snapshots) {
    this.folder = snapshots.root;
    this.#snapshots = snapshots;
    this.#repositories = new RepositorySnapshots(snapshots.context);
  }

  /** It must follow the extension that takes snapshots for `undo`, so that it saves those too. */
  extension(owner: CopyOwner): Extension {
    const catchUp = (ctx: SessionContext) => this.#enqueue(() => this.#catchUp(owner, rootOf(ctx)));
    const save = (ctx: SessionContext) => this.#enqueue(() => this.#save(owner, rootOf(ctx)));
    return {
      notes: async (ctx) => {
        await catchUp(ctx);
        const lost = this.#saved.repositories
          ? ""
          : "\nYour changes to .git (commits, branches, the index) were lost too.";
        return this.#wasRestored && !ctx.parent
          ? [{ topic: SAVED, text: `${moved.trim()} ${this.folder}${lost}` }]
          : [];
      },
      beforeStart: async ({ tool, input }, ctx) => {
        await catchUp(ctx);
        this.#mayHaveChanged ||= !settingFor(tool.readOnly, input);
      },
      // The record is on disk before the call's outcome, so the log never reports a change that a move would lose.
      shape: async (parts, { tool, input }, ctx) => {
        if (settingFor(tool.readOnly, input)) return parts;
        this.#mayHaveChanged = true;
        return save(ctx).then(
          () => parts,
          (error) => [...parts, text(`\nThe workspace was not saved, so a move would lose this. ${messageOf(error)}`)],
        );
      },
      rest: async (ctx) => {
        if (ctx.parent) return;
        // Even if the save fails, these are the files that the log describes.
        await save(ctx).finally(() => {
          this.isConsistent = true;
        });
      },
    };
  }

  holds(saved?: Saved): boolean {
    return saved?.packs.at(-1) === this.#saved.packs.at(-1);
  }

  /** Reads the files ahead of time, so that the first save is fast. */
  async prepare(): Promise<void> {
    await this.#take();
  }

  async restore({ session, attachments }: CopyOwner, saved: Saved): Promise<void> {
    const packed: string[][] = [];
    let snapshot: string | undefined;
    for (const pack of saved.packs) {
      const { id, objects } = await this.#snapshots.unpackObjects(await attachments.get(session, pack));
      packed.push(objects);
      snapshot = id;
    }
    if (!snapshot) return;
    const before = await this.#snapshots.take();
    await this.#snapshots.restore(snapshot);
    if (saved.repositories) await this.#repositories.restore(saved.repositories, [before, snapshot]);
    [this.#saved, this.#packed, this.#wasRestored, this.#mayHaveChanged] = [saved, packed, true, true];
  }

  /** Stops the sandbox and its jobs, and waits for a save that is under way. */
  async close(): Promise<void> {
    await this.#closeSandbox?.();
    await this.#queue;
  }

  /** A CLI command makes its copy before it owns the session, so a worker may have saved changes meanwhile. */
  async #catchUp(owner: CopyOwner, ctx: SessionContext): Promise<void> {
    const { services, journal } = runOf(ctx);
    this.isConsistent = false;
    this.#closeSandbox = () => services.resources.release(journal.row.id, true);
    const saved = ctx.recall<Saved>(SAVED);
    if (!saved) await record(ctx, this.#saved);
    else if (!this.holds(saved)) await this.restore(owner, saved);
    if (ctx.recall(MOVED) !== this.folder) await ctx.remember(MOVED, this.folder, { local: true });
  }

  async #take() {
    const snapshot = await this.#snapshots.take();
    return { snapshot, repositories: await this.#repositories.take(snapshot) };
  }

  async #save(owner: CopyOwner, ctx: SessionContext): Promise<void> {
    await this.#catchUp(owner, ctx);
    if (!this.#mayHaveChanged) return;
    const { snapshot, repositories } = await this.#take();
    const known = new Set(this.#packed.flat());
    let objects = (await this.#snapshots.context.store.objects()).filter((object) => !known.has(object));
    if (!objects.length && snapshot === this.#saved.snapshot && repositories === this.#saved.repositories) return;
    // A pack absorbs earlier ones with up to twice as many objects. So a restore reads few packs, and little is sent twice.
    const kept = [...this.#packed];
    while (kept.length && (kept.at(-1)?.length ?? 0) <= 2 * Math.max(objects.length, 1)) {
      objects = objects.concat(kept.pop() ?? []);
    }
    const pack = randomUUID();
    await owner.attachments.put(owner.session, pack, await this.#snapshots.packObjects(snapshot, objects));
    const saved = { snapshot, repositories, packs: [...this.#saved.packs.slice(0, kept.length), pack] };
    await record(ctx, saved);
    [this.#saved, this.#packed] = [saved, [...kept, objects]];
  }

  #enqueue(work: () => Promise<void>): Promise<void> {
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => {});
    return done;
  }
}

/** Like attachments, the record is kept by a fork and dropped by an import. */
function record(ctx: SessionContext, value: Saved): Promise<void> {
  const run = runOf(ctx);
  run.record(draft("record", { namespace: SAVED, value: JSON.parse(JSON.stringify(value)), local: "store" }));
  return run.journal.synced();
}
