// Ignored files have a separate snapshot, so that undo has them but diffs, packs and eval cases do not.

import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync, renameSync, type Stats, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { orUndefined } from "../settings/paths.ts";
import { captureFiles } from "./add-files.ts";
import { listExcluded, REWRITE_AFTER_MS, type SnapshotContext } from "./capture.ts";
import { type ChangeSpan, changesIn, type Move } from "./changes.ts";
import {
  identityOf,
  isAtOrBelow,
  isSafePath,
  parentFolders,
  pathUnder,
  type RawPath,
  splitNul,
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

/** State that makes the next snapshot of ignored files incremental. */
interface IgnoredCache {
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
export async function captureIgnored(context: SnapshotContext, main: string, contents: boolean): Promise<string> {
  const [{ ignored, omitted }, folders] = await Promise.all([
    listExcluded(context),
    context.store.git(["ls-tree", "-r", "-d", "-z", "--name-only", `${main}:files`]).then(splitNul),
  ]);
  const others = [...omitted.keys(), ".git", ...folders.map((folder) => `${folder}/.git`)];
  const attempt = (budget: number, cache?: IgnoredCache) => {
    const selection = selectWithinBudget(context, ignored, budget);
    for (const path of others.map(withoutSlash)) {
      const stat = statOf(pathUnder(context.root, path));
      if (typeof stat === "object") selection.unsaved.set(path, stat);
    }
    return writeSnapshot(context, selection, cache);
  };
  const budget = contents ? BUDGET.files : 0;
  // The cached snapshot may have expired, and git fails on a file that changes while it is read, such as a log.
  const orElse = (next: () => Promise<string>) => (error: unknown) =>
    error instanceof PerdureError && ["git-failed", "no-snapshot"].includes(error.code)
      ? next()
      : Promise.reject(error);
  return attempt(budget, readCache(context))
    .catch(orElse(() => attempt(budget)))
    .catch(orElse(() => attempt(0)));
}

const withoutSlash = (path: RawPath) => path.replace(/\/$/, "");

/** Single files come first, and then folders, each whole or not at all. */
function selectWithinBudget(context: SnapshotContext, listed: RawPath[], budget: number): Selection {
  const selection: Selection = { files: new Map(), unsaved: new Map() };
  const tops = new Set(listed.map(withoutSlash));
  const rank = (path: RawPath) => (path.endsWith("/") ? 1000 : 0) + parentFolders(path).length;
  let bytes = 0;
  for (const path of listed.toSorted((a, b) => rank(a) - rank(b)).map(withoutSlash)) {
    const stat = statOf(pathUnder(context.root, path));
    if (typeof stat === "string" || context.hides(stat.isDirectory() ? `${path}/` : path)) continue;
    if (parentFolders(path).some((folder) => tops.has(folder))) continue;
    const found = walk(context, path, Math.min(BUDGET.folderFiles, budget - selection.files.size));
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

/** What is at or below a path, unless that is more than `maxFiles` files. */
function walk({ root, hides }: SnapshotContext, top: RawPath, maxFiles: number): Selection | undefined {
  const found: Selection = { files: new Map(), unsaved: new Map() };
  const pending = [top];
  for (let path = pending.pop(), seen = 0; path; path = pending.pop()) {
    const stat = hides(path) ? "absent" : statOf(pathUnder(root, path));
    if (typeof stat === "string") continue;
    const isSkipped = stat.isDirectory()
      ? path.split("/").some((name) => GENERATED.has(name))
      : stat.size > BUDGET.fileBytes;
    const names = stat.isDirectory() && !isSkipped && isSafePath(path) ? namesIn(pathUnder(root, path)) : undefined;
    if (names) for (const name of names) pending.push(`${path}/${name}`);
    else if (isSkipped || stat.isDirectory() || !isSafePath(path)) found.unsaved.set(path, stat);
    else if (stat.isFile() || stat.isSymbolicLink()) found.files.set(path, stat);
    if (found.files.size + found.unsaved.size > maxFiles || ++seen > 4 * BUDGET.folderFiles) return undefined;
  }
  return found;
}

const namesIn = (folder: Buffer | string) => orUndefined(() => readdirSync(folder, "latin1"));

const describe = (stat: Stats): Unsaved => ({
  identity: identityOf(stat) ?? "",
  version: stat.isDirectory() ? undefined : `${stat.size} ${stat.mtimeMs}`,
});

const cachePath = ({ store }: SnapshotContext) => join(store.directory, "ignored.json");

const readCache = (context: SnapshotContext) =>
  orUndefined<IgnoredCache>(() => JSON.parse(readFileSync(cachePath(context), "utf8")));

async function writeSnapshot(context: SnapshotContext, selection: Selection, cache?: IgnoredCache): Promise<string> {
  const stamps = new Map(Array.from(selection.files, ([path, stat]) => [path, stampOf(stat)]));
  const old = new Map(cache?.stamps);
  const changed = new Set([...old.keys(), ...stamps.keys()].filter((path) => old.get(path) !== stamps.get(path)));
  const unsaved = new Map(Array.from(selection.unsaved, ([path, stat]) => [path, describe(stat)]));
  const next = { sealed: Date.now(), stamps: [...stamps], unsaved: JSON.stringify([...unsaved]) };
  if (cache && !changed.size && cache.unsaved === next.unsaved && next.sealed - cache.sealed < REWRITE_AFTER_MS)
    return cache.id;
  // A file that is no longer ignored must leave this snapshot, or the main one's copy would pass for a new file.
  const dropped = [...changed].filter((path) => !stamps.has(path));
  const id = await captureFiles(context, changed, { base: cache?.id, unsaved, dropped });
  const draft = join(context.store.directory, "scratch", `${next.sealed}-${randomUUID()}`);
  writeFileSync(draft, JSON.stringify({ ...next, id }));
  renameSync(draft, cachePath(context));
  return id;
}

/** Finds the unsaved paths that were moved or lost in a span. It reads the disk, so call it as the span ends. */
export async function trackUnsaved(
  context: SnapshotContext,
  span: ChangeSpan,
): Promise<{ moves: Move[]; lost: RawPath[] }> {
  const result = { moves: [] as Move[], lost: [] as RawPath[] };
  if (!span.ignored || span.ignored.from === span.ignored.to) return result;
  const [old, current] = await Promise.all([
    context.store.notes(span.ignored.from),
    context.store.notes(span.ignored.to),
  ]);
  const gone = new Map<string, RawPath>();
  for (const [path, { identity, version }] of old.unsaved ?? []) {
    const stat = statOf(pathUnder(context.root, path));
    if (typeof stat === "string" || identityOf(stat) !== identity) gone.set(identity, path);
    else if (describe(stat).version !== version) result.lost.push(path);
  }
  if (!gone.size) return result;
  const changes = await changesIn(context, span);
  const candidates = [
    ...(current.unsaved?.keys() ?? []),
    ...changes.flatMap(({ path, after }) => (after ? [path] : [])),
  ];
  for (const to of [...candidates, ...new Set(candidates.flatMap(parentFolders))]) {
    const stat = statOf(pathUnder(context.root, to));
    const from = gone.get(identityOf(stat) ?? "");
    if (!from || typeof stat === "string" || changes.some(({ path, before }) => before && isAtOrBelow(to, path)))
      continue;
    gone.delete(identityOf(stat) ?? "");
    result.moves.push({ from, to });
    if (describe(stat).version !== old.unsaved?.get(from)?.version) result.lost.push(from);
  }
  return { ...result, lost: [...result.lost, ...gone.values()] };
}

/** The folders that no snapshot covers, where a change cannot be detected. */
export const unsavedFolders = (unsaved: ReadonlyMap<RawPath, Unsaved> = new Map()): RawPath[] =>
  [...unsaved].flatMap(([path, { version }]) => (version || basename(path) === ".git" ? [] : [path]));
