// The sandbox's home folder is its own, and is thrown away with it.

import { lstatSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { HomeSetup } from "../protocol/methods.ts";

/** What programs write for themselves, and nobody expects to keep. */
const INCIDENTAL =
  /^(\.(cache|npm|yarn|pnpm-store|bun|deno|cargo|rustup|gradle|m2|nuget|dotnet|gem|bundle|node-gyp|java|pki|wget-hsts|lesshst|\w+_history)|go|\.local\/(state|share)|\.config\/(go|configstore|matplotlib|[\w-]+-nodejs))$/;
/** The parts of a cache that are never rewritten, or whose rewriting may fail. */
const LINKED = /\.(zip|ziphash|mod|info|crate)$|\/\.cache\/|\/config\.json$/;
const MAX_DEPTH = 5;
const MAX_ENTRIES = 2000;

export class PrivateHome {
  readonly #setup: HomeSetup;
  #known = new Map<string, number>();

  constructor(setup: HomeSetup) {
    this.#setup = setup;
  }

  /** Creates the home's files and links. Anything in the way, such as a read-only mount, is left as it is. */
  populate(): void {
    const { path, files, linked } = this.#setup;
    const place = (name: string, make: (path: string) => void) => {
      try {
        mkdirSync(dirname(join(path, name)), { recursive: true });
        make(join(path, name));
      } catch {}
    };
    for (const [name, text] of Object.entries(files)) place(name, (file) => writeFileSync(file, text, { flag: "wx" }));
    const link = (from: string, name: string) => {
      if (lstatSync(from).isDirectory()) {
        for (const entry of readdirSync(from)) link(join(from, entry), join(name, entry));
      } else if (LINKED.test(from)) place(name, (file) => symlinkSync(from, file));
    };
    for (const [from, name] of linked) place(name, () => link(from, name));
    this.changes();
  }

  /** The files written since the last call, as `~/name`. */
  changes(): string[] {
    const before = this.#known;
    this.#known = new Map();
    const { path } = this.#setup;
    const { dev } = lstatSync(path);
    let entries = 0;
    const visit = (name: string, depth: number) => {
      if (INCIDENTAL.test(name) || ++entries > MAX_ENTRIES) return;
      try {
        const stats = lstatSync(join(path, name));
        if (stats.dev !== dev) return;
        if (!stats.isDirectory()) this.#known.set(name, stats.ctimeMs);
        else if (depth > 0) for (const entry of readdirSync(join(path, name))) visit(join(name, entry), depth - 1);
      } catch {
        // A background job changed it meanwhile.
      }
    };
    visit("", MAX_DEPTH);
    return [...this.#known].filter(([name, time]) => before.get(name) !== time).map(([name]) => `~/${name}`);
  }
}
