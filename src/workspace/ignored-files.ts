// Ignored files have a snapshot of their own, so that undo has them and no diff, pack or test case does.

import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync, renameSync, type Stats, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { captureOnly } from "./add-files.ts";
import { leftOut, RESEAL_AFTER, type Site } from "./capture.ts";
import { changesIn, type Move, type Span } from "./changes.ts";
import {
  foldersOf,
  identityOf,
  isAtOrBelow,
  isPlainPath,
  pathUnder,
  type RawPath,
  splitItems,
  stampOf,
  statOf,
} from "./paths.ts";
import type { Unsaved } from "./store.ts";

const BUDGET = { fileBytes: 10 * 2 ** 20, folderFiles: 1000, files: 5000, bytes: 100 * 2 ** 20 };

/** Ignored folders that an install or a build makes again. */
const GENERATED = new Set(
  `node_modules bower_components vendor Pods .venv venv site-packages .tox __pycache__ .mypy_cache .pytest_cache
  .ruff_cache build dist target obj _build coverage .cache .gradle .next .nuxt .svelte-kit .turbo .parcel-cache
  .dart_tool DerivedData`.split(/\s+/),
);

/** What the last snapshot of ignored files left for the next. */
interface Memo {
  id: string;
  sealed: number;
  stamps: [RawPath, string][];
  unsaved: string;
}

interface Selection {
  files: Map<RawPath, Stats>;
  unsaved: Map<RawPath, Stats>;
}

/**
 * Takes a snapshot of the ignored files that fit the budget, and notes all that stays unsaved. `main` is the snapshot
 * that was just taken. Without `contents`, every ignored file stays unsaved.
 */
export async function captureIgnored(site: Site, main: string, contents: boolean): Promise<string> {
  const [{ ignored, omitted }, folders] = await Promise.all([
    leftOut(site),
    site.store.git(["ls-tree", "-r", "-d", "-z", "--name-only", `${main}:files`]).then(splitItems),
  ]);
  const others = [...omitted.keys(), ".git", ...folders.map((folder) => `${folder}/.git`)];
  const attempt = (budget: number, memo?: Memo) => {
    const selection = select(site, ignored, budget);
    for (const path of others.map(withoutSlash)) {
      const stat = statOf(pathUnder(site.root, path));
      if (typeof stat === "object") selection.unsaved.set(path, stat);
    }
    return seal(site, selection, memo);
  };
  const budget = contents ? BUDGET.files : 0;
  // The memo's snapshot may have expired, and git gives up on a file that changes as it is read, as a log does.
  const orElse = (next: () => Promise<string>) => (error: unknown) =>
    error instanceof PerdureError && ["git-failed", "no-snapshot"].includes(error.code)
      ? next()
      : Promise.reject(error);
  return attempt(budget, memoOf(site))
    .catch(orElse(() => attempt(budget)))
    .catch(orElse(() => attempt(0)));
}

const withoutSlash = (path: RawPath) => path.replace(/\/$/, "");

/** Single files come first, and then folders, each whole or not at all. */
function select(site: Site, listed: RawPath[], budget: number): Selection {
  const selection: Selection = { files: new Map(), unsaved: new Map() };
  const tops = new Set(listed.map(withoutSlash));
  const rank = (path: RawPath) => (path.endsWith("/") ? 1000 : 0) + foldersOf(path).length;
  let bytes = 0;
  for (const path of listed.toSorted((a, b) => rank(a) - rank(b)).map(withoutSlash)) {
    const stat = statOf(pathUnder(site.root, path));
    if (typeof stat === "string" || site.hides(stat.isDirectory() ? `${path}/` : path)) continue;
    if (foldersOf(path).some((folder) => tops.has(folder))) continue;
    const found = walk(site, path, Math.min(BUDGET.folderFiles, budget - selection.files.size));
    const size = [...(found?.files.values() ?? [])].reduce((sum, file) => sum + file.size, 0);
    if (!found || bytes + size > BUDGET.bytes) selection.unsaved.set(path, stat);
    else {
      bytes += size;
      for (const kind of ["files", "unsaved"] as const)
        for (const [one, its] of found[kind]) selection[kind].set(one, its);
    }
  }
  return selection;
}

/** What is at or below a path, unless that is more than `room` files. */
function walk({ root, hides }: Site, top: RawPath, room: number): Selection | undefined {
  const found: Selection = { files: new Map(), unsaved: new Map() };
  const pending = [top];
  for (let path = pending.pop(), seen = 0; path; path = pending.pop()) {
    const stat = hides(path) ? "absent" : statOf(pathUnder(root, path));
    if (typeof stat === "string") continue;
    const isSkipped = stat.isDirectory()
      ? path.split("/").some((name) => GENERATED.has(name))
      : stat.size > BUDGET.fileBytes;
    const names = stat.isDirectory() && !isSkipped && isPlainPath(path) ? namesIn(pathUnder(root, path)) : undefined;
    if (names) for (const name of names) pending.push(`${path}/${name}`);
    else if (isSkipped || stat.isDirectory() || !isPlainPath(path)) found.unsaved.set(path, stat);
    else if (stat.isFile() || stat.isSymbolicLink()) found.files.set(path, stat);
    if (found.files.size + found.unsaved.size > room || ++seen > 4 * BUDGET.folderFiles) return undefined;
  }
  return found;
}

function namesIn(folder: Buffer | string): string[] | undefined {
  try {
    return readdirSync(folder, "latin1");
  } catch {
    return undefined;
  }
}

const describe = (stat: Stats): Unsaved => ({
  identity: identityOf(stat) ?? "",
  version: stat.isDirectory() ? undefined : `${stat.size} ${stat.mtimeMs}`,
});

const memoPath = ({ store }: Site) => join(store.directory, "ignored.json");

function memoOf(site: Site): Memo | undefined {
  try {
    return JSON.parse(readFileSync(memoPath(site), "utf8"));
  } catch {
    return undefined;
  }
}

async function seal(site: Site, selection: Selection, memo?: Memo): Promise<string> {
  const stamps = new Map(Array.from(selection.files, ([path, stat]) => [path, stampOf(stat)]));
  const old = new Map(memo?.stamps);
  const changed = new Set([...old.keys(), ...stamps.keys()].filter((path) => old.get(path) !== stamps.get(path)));
  const unsaved = new Map(Array.from(selection.unsaved, ([path, stat]) => [path, describe(stat)]));
  const next = { sealed: Date.now(), stamps: [...stamps], unsaved: JSON.stringify([...unsaved]) };
  if (memo && !changed.size && memo.unsaved === next.unsaved && next.sealed - memo.sealed < RESEAL_AFTER)
    return memo.id;
  const id = await captureOnly(site, changed, memo?.id, unsaved);
  const draft = join(site.store.directory, "scratch", `${next.sealed}-${randomUUID()}`);
  writeFileSync(draft, JSON.stringify({ ...next, id }));
  renameSync(draft, memoPath(site));
  return id;
}

/** What has become of the things that were unsaved as a span began. It looks at the disk, so ask as the span ends. */
export async function fateOfUnsaved(site: Site, span: Span): Promise<{ moves: Move[]; lost: RawPath[] }> {
  const fate = { moves: [] as Move[], lost: [] as RawPath[] };
  if (!span.ignored || span.ignored.from === span.ignored.to) return fate;
  const [old, current] = await Promise.all([site.store.notes(span.ignored.from), site.store.notes(span.ignored.to)]);
  const gone = new Map<string, RawPath>();
  for (const [path, { identity, version }] of old.unsaved ?? []) {
    const stat = statOf(pathUnder(site.root, path));
    if (typeof stat === "string" || identityOf(stat) !== identity) gone.set(identity, path);
    else if (describe(stat).version !== version) fate.lost.push(path);
  }
  if (!gone.size) return fate;
  const changes = await changesIn(site, span);
  const places = [...(current.unsaved?.keys() ?? []), ...changes.flatMap(({ path, after }) => (after ? [path] : []))];
  for (const to of [...places, ...new Set(places.flatMap(foldersOf))]) {
    const stat = statOf(pathUnder(site.root, to));
    const from = gone.get(identityOf(stat) ?? "");
    if (!from || typeof stat === "string" || changes.some(({ path, before }) => before && isAtOrBelow(to, path)))
      continue;
    gone.delete(identityOf(stat) ?? "");
    fate.moves.push({ from, to });
    if (describe(stat).version !== old.unsaved?.get(from)?.version) fate.lost.push(from);
  }
  return { ...fate, lost: [...fate.lost, ...gone.values()] };
}

/** The folders in which a change would go unseen. */
export const unsavedFolders = (unsaved: ReadonlyMap<RawPath, Unsaved> = new Map()): RawPath[] =>
  [...unsaved].flatMap(([path, { version }]) => (version || basename(path) === ".git" ? [] : [path]));
