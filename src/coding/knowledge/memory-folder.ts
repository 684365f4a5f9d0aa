import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { messageOf } from "../../core/errors.ts";
import { PerdureError } from "../../index.ts";
import { realPath } from "../../settings/paths.ts";
import { withFolderLock } from "../../workspace/folder-lock.ts";
import { decode, namesIn } from "./guarded-read.ts";

/** Whether a memory is shared by all of a user's sessions, or by one project's. */
export type MemoryScope = "user" | "project";

/** One version of one file. A file that does not exist has the text "". */
export interface MemoryChange {
  id: string;
  scope: MemoryScope;
  name: string;
  before: string;
  after: string;
  /** A `held` change waits for review. `applying` is seen only after a crash, and settled by the next change. */
  state: "applied" | "held" | "rejected" | "applying";
  /** Its place among the folder's changes. */
  order: number;
  time: number;
  /** Absent if the user made the change. */
  session?: string;
  /** Why it was held. */
  held?: string;
  /** Where a proposal's facts came from. */
  sources?: string[];
  /** The change that this one rolls back. */
  reverts?: string;
}

export type Versions = Pick<MemoryChange, "before" | "after">;
type NewChange = Omit<MemoryChange, "order" | "time" | "scope">;

const MAX_FILE_BYTES = 1 << 20;

export const newChangeId = () => randomUUID().slice(0, 8);

/** One scope's Markdown files, with their changes beside them in `.history`, a JSON file each. */
export class MemoryFolder {
  readonly scope: MemoryScope;
  readonly path: string;
  readonly #history: string;

  constructor(scope: MemoryScope, path: string) {
    this.scope = scope;
    this.path = path;
    this.#history = join(path, ".history");
  }

  names(): string[] {
    return namesIn(this.path).filter((name) => /^[^.].*\.md$/i.test(name));
  }

  read(name: string): string {
    const path = join(this.path, name);
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats) return "";
    try {
      if (!stats.isFile() || stats.size > MAX_FILE_BYTES)
        throw new Error("it is not a file of at most 1 MB. Fix or remove it");
      const text = decode(readFileSync(path));
      return text.trim() ? `${text.trimEnd()}\n` : "";
    } catch (error) {
      throw new PerdureError("invalid-memory", `Cannot read ${path}: ${messageOf(error)}.`);
    }
  }

  /** Oldest first. */
  changes(): MemoryChange[] {
    const files = namesIn(this.#history).filter((name) => name.endsWith(".json"));
    return files.map((name) => readChange(join(this.#history, name))).sort((a, b) => a.order - b.order);
  }

  /** Runs `work` under the folder's lock, after bringing the history up to date with the files. */
  async exclusively<T>(work: () => T): Promise<T> {
    try {
      mkdirSync(this.#history, { recursive: true, mode: 0o700 });
      return await withFolderLock(this.#history, () => {
        this.#recover();
        this.#recordEdits();
        return work();
      });
    } catch (error) {
      if (!(error instanceof Error && "syscall" in error)) throw error;
      const remedy = "Check that the folder can be written, and that its disk has room.";
      throw new PerdureError("memory-error", `Cannot change ${this.path}: ${messageOf(error)}. ${remedy}`);
    }
  }

  /** Only inside `exclusively`. */
  record(change: NewChange): MemoryChange {
    const order = (this.changes().at(-1)?.order ?? 0) + 1;
    const recorded = { ...change, scope: this.scope, order, time: Date.now() };
    this.#save(recorded);
    return recorded;
  }

  /** Only inside `exclusively`. The intent is on disk first, so no crash leaves a change without its author. */
  apply(change: Omit<NewChange, "state">): MemoryChange {
    const intent = this.record({ ...change, state: "applying" });
    const path = join(this.path, change.name);
    if (!change.after) rmSync(path, { force: true });
    else {
      const hasWindowsLineEnds = existsSync(path) && readFileSync(path).includes("\r\n");
      replaceFile(realPath(path), hasWindowsLineEnds ? change.after.replaceAll("\n", "\r\n") : change.after);
    }
    return this.#save({ ...intent, state: "applied" });
  }

  #save(change: MemoryChange): MemoryChange {
    replaceFile(join(this.#history, `${change.id}.json`), `${JSON.stringify(change, null, 2)}\n`);
    return change;
  }

  #recover(): void {
    for (const change of this.changes().filter(({ state }) => state === "applying")) {
      if (this.read(change.name) === change.after) this.#save({ ...change, state: "applied" });
      else if (change.held) this.#save({ ...change, state: "held" });
      else rmSync(join(this.#history, `${change.id}.json`));
    }
  }

  /** Whatever differs from its last version was edited by the user, and becomes a version too. */
  #recordEdits(): void {
    const applied = this.changes().filter(({ state }) => state === "applied");
    const known = new Map(applied.map(({ name, after }) => [name, after]));
    for (const name of new Set([...known.keys(), ...this.names()])) {
      const before = known.get(name) ?? "";
      try {
        const after = this.read(name);
        if (after !== before) this.record({ id: newChangeId(), name, before, after, state: "applied" });
      } catch (error) {
        // One unreadable file, which is reported elsewhere, must not block changes to the others.
        if (!(error instanceof PerdureError)) throw error;
      }
    }
  }
}

function readChange(path: string): MemoryChange {
  try {
    return JSON.parse(decode(readFileSync(path)));
  } catch (error) {
    throw new PerdureError("invalid-memory", `Cannot read ${path}: ${messageOf(error)}. Remove that one version.`);
  }
}

function replaceFile(path: string, text: string): void {
  const temporary = join(dirname(path), ".writing");
  writeFileSync(temporary, text, { flush: true, mode: statSync(path, { throwIfNoEntry: false })?.mode ?? 0o600 });
  renameSync(temporary, path);
}
