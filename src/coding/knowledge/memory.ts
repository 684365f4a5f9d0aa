import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import { PerdureError } from "../../index.ts";
import { resolveLocations } from "./locations.ts";
import { type MemoryChange, MemoryFolder, type MemoryScope, newChangeId, type Versions } from "./memory-folder.ts";
import { ProjectFolder } from "./project-folder.ts";

export interface MemoryOptions {
  /** The current directory by default. Its repository is the project. */
  workspace?: string;
  /** `PERDURE_HOME` by default. */
  home?: string;
  tenant?: string;
  /** Counts only with a tenant. Without one, the user is whoever owns `home`. */
  user?: string;
}

export interface MemoryEdit {
  scope: MemoryScope;
  name: string;
  /** Makes the new text from the file as it is now. "" is no file. */
  edit(text: string): string;
  session?: string;
  /** A second edit with the same key changes nothing, and returns the first one's change. */
  key?: string;
  /** The reason to hold the change for review, rather than apply it. */
  hold?: string;
  sources?: string[];
}

export const SCOPES = ["user", "project"] as const;
const MAX_CHARACTERS = 32_000;
const MAX_HELD = 100;
const NAME = /^[\p{L}\p{N}][\p{L}\p{M}\p{N} _.-]{0,59}$/u;

const folded = (name: string) => name.normalize().toLowerCase();

/** A folder's name that the user can recognise, and that no other `identity` shares. */
const folderName = (label: string, identity = label) =>
  `${label.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 40)}-${hash("sha256", identity).slice(0, 16)}`.toWellFormed();

/** What is remembered for one user and one project: plain files, with every version of them. */
export class Memory {
  readonly #folders: Record<MemoryScope, MemoryFolder>;
  readonly #project: ProjectFolder;

  constructor({ tenant = DEFAULT_TENANT, user, ...options }: MemoryOptions = {}) {
    const { home, repository } = resolveLocations(options);
    const shared = tenant !== DEFAULT_TENANT;
    const top = shared ? join(home, "memory", "tenants", folderName(tenant)) : join(home, "memory");
    this.#project = new ProjectFolder(top, repository, (path) => folderName(basename(path), path));
    this.#folders = {
      user: new MemoryFolder("user", shared && user ? join(top, "users", folderName(user)) : join(top, "user")),
      project: new MemoryFolder("project", this.#project.path),
    };
  }

  /** Where a scope's files are, for people to edit. */
  folder(scope: MemoryScope): string {
    return this.#folders[scope].path;
  }

  names(scope: MemoryScope): string[] {
    return this.#folders[scope].names();
  }

  /** "" if there is no such file. A name needs no `.md`, and its letter case does not matter. */
  read(scope: MemoryScope, name: string): string {
    return this.#folders[scope].read(this.#fileName(scope, name));
  }

  /** Makes a change or holds it for review. Returns undefined if the text would stay the same. */
  async change({ scope, edit, key, hold, session, sources, ...given }: MemoryEdit): Promise<MemoryChange | undefined> {
    const folder = this.#folders[scope];
    const name = this.#fileName(scope, given.name);
    const id = key === undefined ? newChangeId() : hash("sha256", key).slice(0, 8);
    return folder.exclusively(() => {
      this.#project.link();
      const changes = folder.changes();
      const earlier = changes.find((change) => change.id === id);
      if (earlier) return earlier;
      const before = folder.read(name);
      const text = edit(before)
        .toWellFormed()
        .replace(/\r\n?/g, "\n")
        .replace(/^\ufeff|\0/g, "")
        .trimEnd();
      const after = text && `${text}\n`;
      if (after === before) return undefined;
      if (after.length > Math.max(MAX_CHARACTERS, before.length)) {
        throw new PerdureError("memory-full", `${name} would pass ${MAX_CHARACTERS} characters. Shorten or split it.`);
      }
      const change = { id, name, before, after, session, sources };
      if (hold === undefined) return folder.apply(change);
      if (changes.filter(({ state }) => state === "held").length >= MAX_HELD) {
        throw new PerdureError(
          "memory-full",
          `${MAX_HELD} changes already wait. The user must run: perdure memory review`,
        );
      }
      return folder.record({ ...change, state: "held", held: hold });
    });
  }

  /** Every change in both scopes, oldest first, with people's own edits. */
  async history(): Promise<MemoryChange[]> {
    const used = Object.values(this.#folders).filter(({ path }) => existsSync(path));
    const changes = await Promise.all(used.map((folder) => folder.exclusively(() => folder.changes())));
    return changes.flat().sort((a, b) => a.time - b.time);
  }

  /** The changes that wait for review, oldest first. */
  async held(): Promise<MemoryChange[]> {
    return (await this.history()).filter(({ state }) => state === "held");
  }

  async find(id: string): Promise<MemoryChange> {
    const change = (await this.history()).find((one) => one.id === id.toLowerCase());
    if (change) return change;
    throw new PerdureError("invalid-change", `There is no change "${id}" here. To list them: perdure memory history`);
  }

  /** A change as the hunks of a unified diff. */
  async diff(change: MemoryChange): Promise<string> {
    return (await import("./memory-diff.ts")).diffOf(change);
  }

  /** Applies a held change, keeping whatever has been written since. */
  accept(id: string): Promise<MemoryChange> {
    return this.#revise(id, "held", (change, folder, rebase) => folder.apply({ ...change, ...rebase(change) }));
  }

  reject(id: string): Promise<MemoryChange> {
    return this.#revise(id, "held", (change, folder) => folder.record({ ...change, state: "rejected" }));
  }

  /** Reverts one change, keeping later ones. That is a change too, so it can be rolled back in turn. */
  rollback(id: string): Promise<MemoryChange> {
    return this.#revise(id, "applied", ({ id: reverts, name, before, after }, folder, rebase) =>
      folder.apply({ id: newChangeId(), name, reverts, ...rebase({ before: after, after: before }) }),
    );
  }

  async #revise(id: string, state: "held" | "applied", revision: Revision): Promise<MemoryChange> {
    const [found, { reapplyChange }] = await Promise.all([this.find(id), import("./memory-diff.ts")]);
    const folder = this.#folders[found.scope];
    return folder.exclusively(() => {
      const change = folder.changes().find((one) => one.id === found.id) ?? found;
      if (change.state !== state) {
        throw new PerdureError("invalid-change", `The change ${change.id} is ${change.state}, not ${state}.`);
      }
      return revision(change, folder, (versions) => {
        const before = folder.read(change.name);
        const after = reapplyChange(versions, before);
        if (after !== undefined) return { before, after };
        const cause = `The lines that ${change.id} concerns have changed since, so nothing was done`;
        throw new PerdureError("memory-conflict", `${cause}. Edit ${join(folder.path, change.name)} yourself.`);
      });
    });
  }

  #fileName(scope: MemoryScope, given: string): string {
    const stem = given.trim().replace(/\.md$/i, "");
    const existing = this.names(scope).filter((name) => folded(name) === folded(`${stem}.md`));
    const name = existing.includes(`${stem}.md`) ? `${stem}.md` : existing[0];
    if (name || NAME.test(stem)) return name ?? `${stem}.md`;
    const remedy = 'Use up to 60 letters, digits and hyphens, as in "testing".';
    throw new PerdureError("invalid-memory", `${JSON.stringify(given.slice(0, 100))} cannot name a memory. ${remedy}`);
  }
}

/** `rebase` restates a change against the file as it is now. */
type Revision = (change: MemoryChange, folder: MemoryFolder, rebase: (versions: Versions) => Versions) => MemoryChange;
