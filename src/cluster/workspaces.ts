import { constants, existsSync, realpathSync } from "node:fs";
import { cp, lstat } from "node:fs/promises";
import { join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import type { SessionRow, Store } from "../store/store.ts";
import type { Extension } from "../tools/extension.ts";
import type { Saved } from "../workspace/records.ts";
import { Snapshots } from "../workspace/snapshots.ts";
import { Copy } from "./copy.ts";
import { CopyFolders } from "./copy-folders.ts";

/** How long a spare copy is kept before it is replaced, to pick up changes to its template. */
const SPARE_MS = 600_000;

export interface MovingWorkspaceOptions {
  home: string;
  /** Which of a workspace's files are denied to the agent. They are neither copied nor saved. */
  hiddenIn(workspace: string): (path: string) => boolean;
  /** The other paths on this machine that belong to a folder, and are deleted with it. */
  relatedPaths(folder: string): string[];
  /** Stops whatever else runs in a folder. */
  leave(folder: string): Promise<void>;
  /** The templates that always have spares. Any other has them only once sessions share it. */
  warm?: readonly string[];
  /** How many copies of a template are kept ready. */
  spares?: number;
}

interface EnterOptions {
  workspace: string;
  saved?: Saved;
  /** How many milliseconds an idle session keeps its sandbox and its folder. By default, until the process ends. */
  pauseAfter?: number;
}

interface AssignedCopy {
  copy: Copy;
  template?: string;
  pause?: NodeJS.Timeout;
}

/** Gives each session a copy of its workspace. A copy serves one session, and is then deleted. */
export class MovingWorkspaces {
  readonly #options: MovingWorkspaceOptions;
  readonly #folders: CopyFolders;
  /** By session id. */
  readonly #taken = new Map<string, AssignedCopy>();
  /** By template, oldest first: copies made ahead of time, which no session has touched. */
  readonly #spares = new Map<string, Promise<Copy | undefined>[]>();
  readonly #closed = new AbortController();

  constructor(options: MovingWorkspaceOptions) {
    const { home, relatedPaths, warm = [] } = options;
    this.#options = options;
    this.#folders = new CopyFolders(home, relatedPaths);
    for (const template of warm) this.#refillSpares(realpathSync(template));
  }

  /** Resolves when the spares that are being made are ready. */
  async warmed(): Promise<void> {
    await Promise.all([...this.#spares.values()].flat());
  }

  /** Abandons the spares that are being made. A folder that is still being written cannot be removed at exit. */
  close(): Promise<void> {
    this.#closed.abort();
    return this.warmed();
  }

  /** The folder for a session's next epoch: a copy of its workspace, if that is here, with the saved files over it. */
  async enter(store: Store, row: SessionRow, { workspace, saved, pauseAfter }: EnterOptions) {
    if (!store.attachments) {
      const remedy = "Set PERDURE_OBJECTS as its workers do, with the keys to it.";
      throw new PerdureError("store-objects", `The files of the session ${row.name} are in object storage. ${remedy}`);
    }
    const owner = { session: row, attachments: store.attachments };
    let taken = this.#taken.get(row.id);
    clearTimeout(taken?.pause);
    // A terminal builds its agent anew when a setting changes, perhaps in the middle of a turn.
    const isReusable = pauseAfter === undefined || (taken?.copy.isConsistent && taken.copy.holds(saved));
    if (!taken || !isReusable || !existsSync(taken.copy.folder)) {
      await this.#discard(row.id);
      const template = existsSync(workspace) ? realpathSync(workspace) : undefined;
      const copy = await this.#fresh(template);
      await copy.restore(owner, saved ?? { packs: [] }).catch(async (error) => {
        await this.#folders.remove(copy.folder);
        throw error;
      });
      taken = { copy, template };
      this.#taken.set(row.id, taken);
    }
    const postponePause = this.#pauser(store, row, taken, pauseAfter);
    postponePause();
    const saving = taken.copy.extension(owner);
    const rest: Extension["rest"] = (ctx) => Promise.resolve(saving.rest?.(ctx)).finally(postponePause);
    return { folder: taken.copy.folder, extension: { ...saving, rest } };
  }

  /** The timer also runs while the session works, since a fenced epoch never reports its end. */
  #pauser(store: Store, row: SessionRow, taken: AssignedCopy, pauseAfter?: number): () => void {
    const postpone = () => {
      if (pauseAfter === undefined) return;
      clearTimeout(taken.pause);
      const timer = setTimeout(async () => {
        const now = await store.find(row.tenant, { id: row.id }).catch(() => ({ held: true }));
        if (taken.pause !== timer || this.#taken.get(row.id) !== taken) return;
        if (now?.held) postpone();
        else await this.#discard(row.id);
      }, pauseAfter).unref();
      taken.pause = timer;
    };
    return postpone;
  }

  async #discard(session: string): Promise<void> {
    const { copy, pause } = this.#taken.get(session) ?? {};
    if (!copy) return;
    this.#taken.delete(session);
    clearTimeout(pause);
    await Promise.allSettled([copy.close(), this.#options.leave(copy.folder)]);
    await this.#folders.remove(copy.folder);
  }

  async #fresh(template?: string): Promise<Copy> {
    if (!template) return this.#copyOf();
    const spare = this.#spares.get(template)?.shift();
    const copy = (await spare) ?? (await this.#copyOf(template));
    if (spare || [...this.#taken.values()].some((other) => other.template === template)) this.#refillSpares(template);
    return copy;
  }

  /** Spares are made one after another, so that they leave the disk to the sessions that are running. */
  #refillSpares(template: string): void {
    const { spares: most = 0, warm = [] } = this.#options;
    const spares = this.#spares.get(template) ?? [];
    this.#spares.set(template, spares);
    while (spares.length < most) {
      const spare = Promise.resolve(spares.at(-1))
        .then(() => this.#copyOf(template))
        .then(async (copy) => {
          await copy.prepare().catch(() => {});
          return copy;
        })
        .catch(() => undefined);
      spares.push(spare);
      setTimeout(async () => {
        if (!spares.includes(spare)) return;
        spares.splice(spares.indexOf(spare), 1);
        if (warm.some((path) => existsSync(path) && realpathSync(path) === template)) this.#refillSpares(template);
        if (!spares.length) this.#spares.delete(template);
        await spare.then((copy) => copy && this.#folders.remove(copy.folder));
      }, SPARE_MS).unref();
    }
  }

  async #copyOf(template?: string): Promise<Copy> {
    const { home, hiddenIn } = this.#options;
    const { signal } = this.#closed;
    const folder = this.#folders.make();
    try {
      if (template) await copyTree(template, folder, realpathSync(home), hiddenIn(template), signal);
      return new Copy(new Snapshots({ workspace: folder, home, hidden: hiddenIn(folder), signal }));
    } catch (error) {
      await this.#folders.remove(folder);
      throw error;
    }
  }
}

function copyTree(from: string, to: string, home: string, hidden: (path: string) => boolean, signal: AbortSignal) {
  const filter = async (path: string) => {
    signal.throwIfAborted();
    if (path === home || hidden(path)) return false;
    const stat = await lstat(path);
    // A linked work tree's `.git` is a file that leads back to a repository, which the copies would then share.
    return stat.isDirectory() || (path !== join(from, ".git") && (stat.isFile() || stat.isSymbolicLink()));
  };
  const exactly = { verbatimSymlinks: true, preserveTimestamps: true, mode: constants.COPYFILE_FICLONE };
  return cp(from, to, { recursive: true, filter, ...exactly });
}
