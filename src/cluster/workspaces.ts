import { randomUUID } from "node:crypto";
import { constants, existsSync } from "node:fs";
import { cp, mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { text } from "../core/content.ts";
import { messageOf } from "../core/errors.ts";
import type { StoredSession } from "../runtime/agents.ts";
import type { Bucket } from "../store/bucket.ts";
import type { SessionContext } from "../tools/context.ts";
import type { Extension } from "../tools/extension.ts";
import { settingFor } from "../tools/tool.ts";
import { Snapshots } from "../workspace/snapshots.ts";
import moved from "./moved.md";

const SAVED = "workspace.saved";
/** How many packs a restore may have to read. After that many, one is made that holds everything. */
const LONGEST_CHAIN = 20;
/** How long a resting session's copy stays on disk, in case the session comes back to this worker. */
const IDLE_MS = 600_000;

/** The record of a session's files: a snapshot's id, and the objects to unpack, in order, to get it. */
interface Saved {
  snapshot: string;
  packs: string[];
}

interface Copy {
  folder: string;
  template: string;
  snapshots: Snapshots;
  /** What the folder held when it was last saved or restored. */
  saved?: Saved;
  wasRestored: boolean;
  saving: Promise<unknown>;
  /** Runs while its session rests. A copy whose epoch ended in any other way may be half changed, and is never reused. */
  idle?: NodeJS.Timeout;
}

interface WorkspaceOptions {
  bucket: Bucket;
  home: string;
  /** Which of a workspace's files are denied to the agent. They are neither copied nor saved. */
  hiddenIn(workspace: string): (path: string) => boolean;
}

const keyOf = ({ tenant, name }: { tenant: string; name: string }) => JSON.stringify([tenant, name]);
const rootOf = (ctx: SessionContext): SessionContext => (ctx.parent ? rootOf(ctx.parent) : ctx);

/** Gives each session a folder of its own on this worker, and saves it to a bucket so that any other can make it again. */
export class MovingWorkspaces {
  readonly #options: WorkspaceOptions;
  readonly #copies = new Map<string, Copy>();
  /** By template: a copy made ahead of time, which no session has touched. */
  readonly #spares = new Map<string, { folder: Promise<string | undefined>; expiry: NodeJS.Timeout }>();

  constructor(options: WorkspaceOptions) {
    this.#options = options;
  }

  readonly extension: Extension = {
    notes: (ctx) => {
      const copy = this.#copies.get(keyOf(ctx.session));
      return copy?.wasRestored ? [{ topic: SAVED, text: `${moved.trim()} ${copy.folder}` }] : [];
    },
    // The record is on disk before the outcome is logged, so no outcome tells of a change that a move would lose.
    shape: async (parts, { tool, input }, ctx) => {
      if (settingFor(tool.readOnly, input)) return parts;
      return this.#save(rootOf(ctx)).then(
        () => parts,
        (error) => [...parts, text(`\nThe workspace was not saved, so a move would lose this. ${messageOf(error)}`)],
      );
    },
    rest: async (ctx) => {
      const key = keyOf(ctx.session);
      const copy = this.#copies.get(key);
      if (!copy) return;
      await this.#save(ctx);
      copy.idle = setTimeout(() => this.#discard(key), IDLE_MS).unref();
    },
  };

  /** The folder for the epoch that is about to begin: a copy of `template`, if that is here, with the saved files over it. */
  async enter(session: StoredSession, template: string): Promise<string> {
    const key = keyOf(session);
    const saved = session.recall<Saved>(SAVED);
    const kept = this.#copies.get(key);
    if (kept?.idle && kept.saved?.packs.at(-1) === saved?.packs.at(-1)) {
      clearTimeout(kept.idle);
      kept.idle = undefined;
      return kept.folder;
    }
    await this.#discard(key);
    const { bucket, home, hiddenIn } = this.#options;
    const folder = (await this.#takeSpare(template)) ?? (await this.#copyOf(template));
    // A template that only one session uses is not worth a spare.
    if ([...this.#copies.values()].some((other) => other.template === template)) this.#makeSpare(template);
    const snapshots = new Snapshots({ workspace: folder, home, hidden: hiddenIn(folder) });
    const copy = {
      folder: snapshots.root,
      template,
      snapshots,
      saved,
      wasRestored: Boolean(saved),
      saving: Promise.resolve(),
    };
    this.#copies.set(key, copy);
    let snapshot: string | undefined;
    for (const pack of saved?.packs ?? []) snapshot = await snapshots.unpack(await bucket.get(session.tenant, pack));
    if (snapshot) await snapshots.restore(snapshot);
    return copy.folder;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#copies.keys()].map((key) => this.#discard(key)));
    await Promise.all([...this.#spares.keys()].map((template) => this.#dropSpare(template)));
  }

  #makeSpare(template: string): void {
    if (this.#spares.has(template)) return;
    const expiry = setTimeout(() => this.#dropSpare(template), IDLE_MS).unref();
    this.#spares.set(template, { folder: this.#copyOf(template).catch(() => undefined), expiry });
  }

  #takeSpare(template: string): Promise<string | undefined> | undefined {
    const spare = this.#spares.get(template);
    this.#spares.delete(template);
    clearTimeout(spare?.expiry);
    return spare?.folder;
  }

  async #dropSpare(template: string): Promise<void> {
    const folder = await this.#takeSpare(template);
    if (folder) await rm(folder, { recursive: true, force: true }).catch(() => {});
  }

  async #copyOf(template: string): Promise<string> {
    const { home, hiddenIn } = this.#options;
    const folder = join(home, "copies", randomUUID());
    await mkdir(folder, { recursive: true, mode: 0o700 });
    if (!existsSync(template)) return folder;
    try {
      const hidden = hiddenIn(template);
      const filter = (path: string) => path !== home && !hidden(path);
      await cp(template, folder, { recursive: true, verbatimSymlinks: true, mode: constants.COPYFILE_FICLONE, filter });
      return folder;
    } catch (error) {
      await rm(folder, { recursive: true, force: true });
      throw error;
    }
  }

  async #save(ctx: SessionContext): Promise<void> {
    const copy = this.#copies.get(keyOf(ctx.session));
    if (!copy) return;
    const done = copy.saving.then(async () => {
      const snapshot = await copy.snapshots.take();
      if (snapshot === copy.saved?.snapshot) return;
      const base = copy.saved && copy.saved.packs.length < LONGEST_CHAIN ? copy.saved : undefined;
      const pack = `workspace-${ctx.session.id}-${randomUUID()}`;
      const bytes = await copy.snapshots.pack(snapshot, { base: base?.snapshot });
      await this.#options.bucket.put(ctx.session.tenant, pack, bytes);
      const saved = { snapshot, packs: [...(base?.packs ?? []), pack] };
      await ctx.remember(SAVED, saved);
      copy.saved = saved;
    });
    copy.saving = done.catch(() => {});
    await done;
  }

  async #discard(key: string): Promise<void> {
    const copy = this.#copies.get(key);
    if (!copy) return;
    this.#copies.delete(key);
    clearTimeout(copy.idle);
    await copy.saving;
    await Promise.allSettled([rm(copy.folder, { recursive: true, force: true }), copy.snapshots.discard()]);
  }
}
