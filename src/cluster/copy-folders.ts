import { execFile } from "node:child_process";
import { hash, randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readlinkSync, realpathSync, rmSync } from "node:fs";
import { readdir, rm, stat, utimes } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { removeStore, trashOf } from "../workspace/garbage-collection.ts";
import { snapshotFolderOf } from "../workspace/snapshots.ts";

const TOUCH_MS = 60_000;
/** How long until a process that cannot be checked by id, such as one in another container, is presumed dead. */
const SILENT_MS = 60 * 60_000;
const RECURSIVELY = { recursive: true, force: true };

const PROCESSES = "/proc/self/ns/pid";
/** The same for all processes that can see each other's ids. */
const MACHINE = hash("sha256", hostname() + (existsSync(PROCESSES) ? readlinkSync(PROCESSES) : "")).slice(0, 8);
const SELF = `${MACHINE}-${process.pid}-${randomUUID().slice(0, 8)}`;

/** This process's folders in `copies`. They are removed when it exits, or after a kill, by the next process that finds them. */
export class CopyFolders {
  readonly #home: string;
  readonly #parent: string;
  readonly #own = new Set<string>();
  readonly #relatedPaths: (folder: string) => string[];
  #count = 0;

  /** `relatedPaths` returns the other paths on this machine that belong to a folder, besides its snapshots. */
  constructor(home: string, relatedPaths: (folder: string) => string[]) {
    mkdirSync(join(home, "copies"), { recursive: true, mode: 0o700 });
    this.#parent = realpathSync(join(home, "copies"));
    this.#home = home;
    this.#relatedPaths = relatedPaths;
    void this.#sweep();
    setInterval(() => this.#sweep(), TOUCH_MS).unref();
    process.once("exit", () => {
      try {
        for (const folder of this.#own) {
          const store = snapshotFolderOf(folder, home);
          for (const path of [store, trashOf(store), ...relatedPaths(folder), folder]) rmSync(path, RECURSIVELY);
        }
      } catch {
        // The next process's sweep removes what is left.
      }
    });
  }

  make(): string {
    const folder = join(this.#parent, `${SELF}-${++this.#count}`);
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    this.#own.add(folder);
    return folder;
  }

  /** Never throws. The folder goes last, so that what a crash leaves can still be found. */
  async remove(folder: string): Promise<void> {
    try {
      // The snapshots are removed in one rename, since another process may be erasing a session's part of them.
      await removeStore(snapshotFolderOf(folder, this.#home));
      for (const path of [...this.#relatedPaths(folder), folder]) {
        // Some tools, such as Go's, make their folders read-only.
        const unlock = () => promisify(execFile)("chmod", ["-R", "u+rwX", path]);
        await rm(path, RECURSIVELY).catch(() => unlock().then(() => rm(path, RECURSIVELY)));
      }
      this.#own.delete(folder);
    } catch {
      // It is tried again when this process has ended.
    }
  }

  async #sweep(): Promise<void> {
    const now = new Date();
    await Promise.allSettled(Array.from(this.#own, (folder) => utimes(folder, now, now)));
    for (const name of await readdir(this.#parent).catch(() => [])) {
      const folder = join(this.#parent, name);
      if (!name.startsWith(SELF) && (await isAbandoned(folder, name))) await this.remove(folder);
    }
  }
}

async function isAbandoned(folder: string, name: string): Promise<boolean> {
  const [machine, pid] = name.split("-");
  if (machine !== MACHINE) return Date.now() - ((await stat(folder).catch(() => {}))?.mtimeMs ?? 0) > SILENT_MS;
  try {
    return Number(pid) === process.pid || !process.kill(Number(pid), 0);
  } catch (error) {
    return Object(error).code === "ESRCH";
  }
}
