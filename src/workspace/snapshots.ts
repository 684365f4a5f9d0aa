import { hash } from "node:crypto";
import { mkdirSync, realpathSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join, relative } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { type CaptureOptions, capture, type SnapshotContext, type SnapshotLimits } from "./capture.ts";
import {
  type Change,
  type ChangeSpan,
  changesBetween,
  type ExactChanges,
  entriesAfter,
  type SkippedFile,
} from "./changes.ts";
import { linesOf } from "./git.ts";
import { addToLedger } from "./ledger.ts";
import { isSafePath, type RawPath, readablePath, statOf } from "./paths.ts";
import { type ApplyOptions, applyChanges } from "./restore.ts";
import { planReversal, type Reversal, type ReversalOptions } from "./reversal.ts";
import { omits, SnapshotStore } from "./store.ts";

export interface SnapshotOptions {
  workspace: string;
  /** Snapshots are kept in its `snapshots` folder. */
  home: string;
  /** Whether an absolute path is denied to the agent. Such a file is never stored, shown, packed or restored. */
  hidden?(path: string): boolean;
  limits?: Partial<SnapshotLimits>;
  /** @internal The session whose snapshots these are. Those of no session stay until they expire. */
  owner?: string;
  /** Stops whatever is under way. */
  signal?: AbortSignal;
}

const LIMITS: SnapshotLimits = { fileBytes: 50 * 2 ** 20, newFiles: 250_000, newBytes: 2 * 2 ** 30 };
const PACK_HEADER = /^perdure snapshot 1 ([0-9a-f]{40})\n/;

/** The folder that holds the snapshots of the workspace at this real path. */
export const snapshotFolderOf = (root: string, home: string) =>
  join(home, "snapshots", hash("sha256", root).slice(0, 32));

/** The snapshots of one workspace. Any number of processes can use them at once, and be killed at any moment. */
export class Snapshots {
  /** The workspace's real path. */
  readonly root: string;
  /** @internal */
  readonly context: SnapshotContext;

  constructor(options: SnapshotOptions) {
    const { workspace, home, hidden, limits, owner = "program", signal } = options;
    const stat = statOf(`${workspace}/.`);
    if (typeof stat === "string") {
      throw new PerdureError("no-workspace", `The workspace ${workspace} is missing, or is not a readable folder.`);
    }
    const root = realpathSync(workspace);
    mkdirSync(join(home, "snapshots"), { recursive: true, mode: 0o700 });
    const realHome = realpathSync(home);
    const inner = relative(root, realHome);
    const holdsHome = inner !== ".." && !inner.startsWith("../");
    const hides = (path: RawPath) => {
      const absolute = `${root === "/" ? "" : root}/${readablePath(path)}`;
      return (holdsHome && absolute.startsWith(`${realHome}/`)) || (hidden?.(absolute) ?? false);
    };
    this.root = root;
    this.context = {
      root,
      owner,
      store: new SnapshotStore(snapshotFolderOf(root, realHome), signal),
      limits: { ...LIMITS, ...limits },
      excluded: holdsHome ? [`/${inner.replace(/[\\*?[]/g, "\\$&")}/`] : [],
      hides,
    };
  }

  /** Takes a snapshot, and returns its id. The same files always give the same id. */
  async take(options: CaptureOptions = {}): Promise<string> {
    const id = await capture(this.context, options);
    this.claim(id);
    return id;
  }

  /** @internal Records that this session uses a snapshot, so that deleting another session does not free it. */
  claim(took: string): void {
    addToLedger(this.context.store.directory, this.context.owner, { took });
  }

  changes(from: string, to: string): Promise<Change[]> {
    return changesBetween(this.context, from, to);
  }

  /** The changes as a patch. With `binary`, it holds all that `git apply` needs. */
  async patch(from: string, to: string, { binary = false, renames = true } = {}): Promise<Buffer> {
    const { store } = this.context;
    const changes = await this.changes(from, to);
    const shown = await store.amend(from, entriesAfter(changes));
    const args = [
      "diff-tree",
      "--patch",
      renames ? "--find-renames" : "--no-renames",
      "--no-ext-diff",
      "--no-textconv",
    ];
    return store.git([...args, ...(binary ? ["--binary"] : []), `${from}:files`, `${shown}:files`]);
  }

  /** Plans how to revert these spans, given oldest first. Pass the plan to `apply`. */
  planReversal(spans: readonly (ChangeSpan | ExactChanges)[], options: ReversalOptions = {}): Promise<Reversal> {
    return planReversal(this.context, spans, options);
  }

  /** Applies the difference between two snapshots, and returns the files that it skipped. It is idempotent. */
  async apply({ from, to }: ChangeSpan, options: ApplyOptions = {}): Promise<SkippedFile[]> {
    return applyChanges(this.root, this.context.store, await this.changes(from, to), options);
  }

  /** Restores the workspace to a snapshot, whoever has changed it since. Ignored files stay as they are. */
  async restore(id: string): Promise<SkippedFile[]> {
    const [files, notes] = await Promise.all([this.context.store.files(id), this.context.store.notes(id)]);
    const now = await this.take({ include: [...files.keys()].filter(isSafePath) });
    const changes = (await this.changes(now, id)).filter(({ path }) => !omits(notes, path));
    return applyChanges(this.root, this.context.store, changes);
  }

  /** A snapshot as bytes. With `base`, they hold only what that one lacks, and must be unpacked after it. */
  async pack(id: string, { base }: { base?: string } = {}): Promise<Buffer> {
    const { store } = this.context;
    const [shown, known] = await Promise.all([this.#withoutHidden(id), base && this.#withoutHidden(base)]);
    const objects = async (tree: string) =>
      linesOf(await store.git(["rev-list", "--objects", "--no-object-names", tree]));
    const had = new Set(known ? await objects(known) : []);
    return this.packObjects(
      shown,
      (await objects(shown)).filter((object) => !had.has(object)),
    );
  }

  /** @internal */
  async packObjects(id: string, objects: readonly string[]): Promise<Buffer> {
    const input = objects.map((object) => `${object}\n`).join("");
    const pack = await this.context.store.git(["pack-objects", "--stdout", "--quiet", "--window=0"], { input });
    return Buffer.concat([Buffer.from(`perdure snapshot 1 ${id}\n`), pack]);
  }

  /** Imports the output of `pack`, and returns the id to `restore`. No file of the workspace changes. */
  async unpack(bytes: Uint8Array): Promise<string> {
    const { id } = await this.unpackObjects(bytes);
    this.claim(id);
    return id;
  }

  /** @internal */
  async unpackObjects(bytes: Uint8Array): Promise<{ id: string; objects: string[] }> {
    const { store } = this.context;
    const [header, id] = PACK_HEADER.exec(Buffer.from(bytes.subarray(0, 80)).toString("latin1")) ?? [];
    const refuse = (cause: string) => new PerdureError("invalid-snapshot", `The snapshot can't be unpacked: ${cause}.`);
    if (!header || !id) throw refuse("these bytes are not a packed snapshot");
    const failing = (cause: string) => (error: unknown) => {
      throw error instanceof PerdureError && error.code === "git-failed" ? refuse(cause) : error;
    };
    const input = bytes.subarray(header.length);
    const output = await store.git(["index-pack", "--stdin"], { input }).catch(failing("it is damaged or cut short"));
    await store.git(["rev-list", "--objects", "--quiet", id]).catch(failing("its base must be unpacked first"));
    const pack = join(store.directory, `objects/pack/pack-${/\w{40}/.exec(String(output))}`);
    return { id, objects: await store.objectsInPack(pack) };
  }

  /** Deletes every snapshot of the workspace. */
  discard(): Promise<void> {
    return rm(this.context.store.directory, { recursive: true, force: true });
  }

  /** Another session, with other rules, may have stored files that are hidden from this one. */
  async #withoutHidden(id: string): Promise<string> {
    const { store, hides } = this.context;
    const hidden = [...(await store.files(id)).keys()].filter(hides);
    return store.amend(id, new Map(hidden.map((path) => [path, undefined])));
  }
}
