import {
  lutimesSync,
  mkdirSync,
  readFileSync,
  rmdirSync,
  rmSync,
  symlinkSync,
  unlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname } from "node:path";
import { orUndefined } from "../../settings/paths.ts";
import { linkTarget, realPath } from "../protocol/file-rules.ts";
import { entriesOf, inspect, smallText } from "./machine.ts";

/** A path in the workspace that commands must not change. */
export interface Guard {
  path: string;
  /** Only what exists can be mounted. If the path does not, this is put there: an empty folder, or a file with this text. */
  placeholder?: "folder" | (string & {});
}

/** The placeholders that a sandbox has created on the host, and the links that it must restore. */
export class Guards {
  #placeholders: Guard[];
  readonly #links: Map<string, string>;

  constructor({ placeholders = [], links = [] }: Partial<ReturnType<Guards["toJSON"]>> = {}) {
    this.#placeholders = placeholders;
    this.#links = new Map(links);
  }

  toJSON(): { placeholders: Guard[]; links: [string, string][] } {
    return { placeholders: this.#placeholders, links: [...this.#links] };
  }

  /** Makes the guard's placeholder if it is needed, and says whether the path now exists. */
  place({ path, placeholder }: Guard): boolean {
    if (placeholder === undefined) return inspect(path) !== undefined;
    try {
      if (!inspect(path)) {
        if (!inspect(dirname(path))) this.place({ path: dirname(path), placeholder: "folder" });
        keepingTimes(dirname(path), () =>
          placeholder === "folder" ? mkdirSync(path) : writeFileSync(path, placeholder, { flag: "wx" }),
        );
        this.#placeholders.push({ path, placeholder });
      } else if (/\/(\.perdure|commondir)$/.test(path)) {
        // It may be the placeholder of a sandbox that was killed, or of one that will close before this one.
        this.#placeholders.push({ path, placeholder });
      }
    } catch {
      // Another sandbox was quicker, or the folder is one that commands cannot write to either.
    }
    return inspect(path) !== undefined;
  }

  /** A link cannot be mounted over, so it is put back if a command replaces it. */
  keepLink(path: string): void {
    const target = linkTarget(path);
    if (target !== undefined) this.#links.set(path, target);
  }

  /** Gives the links that it had to put back. */
  restoreLinks(): string[] {
    const changed = [...this.#links].filter(([path, target]) => linkTarget(path) !== target);
    for (const [path, target] of changed) {
      if (realPath(dirname(path)) !== dirname(path)) continue;
      rmSync(path, { recursive: true, force: true });
      symlinkSync(target, path);
    }
    return changed.map(([path]) => path);
  }

  /** Removing a path detaches every mount on it, so a placeholder stays while it is mounted. Says whether none is. */
  removePlaceholders(): boolean {
    if (this.#placeholders.length === 0) return true;
    const mounts = mountTables();
    const mounted = this.#placeholders.filter(({ path }) => mounts.includes(`${asInMountTable(path)} `));
    for (const { path, placeholder } of this.#placeholders.filter((guard) => !mounted.includes(guard)).reverse()) {
      try {
        if (realPath(dirname(path)) !== dirname(path)) continue;
        if (placeholder === "folder") keepingTimes(dirname(path), () => rmdirSync(path));
        else if (smallText(path) === placeholder) keepingTimes(dirname(path), () => unlinkSync(path));
      } catch {
        // The user has put something in it, or it is already gone.
      }
    }
    this.#placeholders = mounted;
    return mounted.length === 0;
  }
}

/** After a crash, undo dates a deleted file by its folder's `mtime`. A placeholder would make it look like the user's work. */
function keepingTimes(folder: string, change: () => void): void {
  const before = inspect(folder);
  change();
  if (before) orUndefined(() => lutimesSync(folder, before.atimeMs / 1000, before.mtimeMs / 1000));
}

const asInMountTable = (path: string) =>
  path.replace(/[ \t\n\\]/g, (character) => `\\${character.charCodeAt(0).toString(8).padStart(3, "0")}`);

function mountTables(): string {
  const tables = new Map<string | undefined, string>();
  for (const folder of entriesOf("/proc").filter((path) => /\d$/.test(path))) {
    const namespace = linkTarget(`${folder}/ns/mnt`);
    try {
      if (namespace && !tables.has(namespace)) tables.set(namespace, readFileSync(`${folder}/mountinfo`, "utf8"));
    } catch {
      // The process has just ended.
    }
  }
  return [...tables.values()].join("");
}
