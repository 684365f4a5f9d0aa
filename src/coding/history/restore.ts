// Lists and restores the versions of files that the agent or an undo replaced.

import { isAbsolute, relative, resolve } from "node:path";
import { sessionIdOf } from "../../core/session-id.ts";
import { type Event, PerdureError } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { type Change, changesIn } from "../../workspace/changes.ts";
import { addToLedger, type LedgerEntry, readLedger } from "../../workspace/ledger.ts";
import { isAtOrBelow, pathUnder, type RawPath, rawPath, readablePath, statOf } from "../../workspace/paths.ts";
import { applyChanges } from "../../workspace/restore.ts";
import { saveFile } from "../../workspace/saved.ts";
import type { Snapshots } from "../../workspace/snapshots.ts";
import { type FileEntry, sameEntry } from "../../workspace/store.ts";
import { endInterval, followMove, snapshotsOf } from "./interval.ts";
import { isExact, isOpen, movedTo, timelineOf } from "./timeline.ts";

/** Content that was saved before it was replaced or deleted. */
export interface SavedVersion {
  /** From the workspace, or absolute if it lies outside. */
  path: string;
  /** Names the content, for `restore`. */
  version: string;
  /** When it was replaced. */
  time: number;
  /** What replaced it. */
  by: "agent" | "undo" | "restore";
}

export interface RestoreOptions {
  /** The `home` that the agent was given, if any. */
  home?: string;
  /** Where the workspace is, if it has moved since the session last ran. */
  workspace?: string;
  /** One that `savedVersions` lists. Without it, the one that the agent or an undo replaced last. */
  version?: string;
}

export interface RestoredFile extends SavedVersion {
  /** `blocked` if a folder or a link is in the way, or the file can't be written. */
  outcome: "restored" | "unchanged" | "blocked";
  /** The version that was there, which is now saved too. */
  replaced?: string;
}

interface StoredVersion extends SavedVersion {
  raw: RawPath;
  entry: FileEntry;
  snapshots: Snapshots;
}

/** `copy` is a copy of the session's own folder, to read in its place. */
type VersionOptions = RestoreOptions & { home: string; copy?: string };

const versionOf = ({ blob }: FileEntry) => blob.slice(0, 10);
const described = ({ path, version, time, by }: StoredVersion): SavedVersion => ({ path, version, time, by });

/** Newest first, from the log, which a fork inherits, and the ledger, which has changes made outside any turn. */
async function findVersions(
  events: readonly Event[],
  { home, workspace, copy }: VersionOptions,
): Promise<StoredVersion[]> {
  const { history, inCopy } = timelineOf(events);
  const owner = sessionIdOf(events);
  const records = followMove(
    history.map((record) => movedTo(copy, record)),
    inCopy ? undefined : workspace,
    home,
  );
  const found: StoredVersion[] = [];
  for (const location of new Map(records.map((record) => [record.workspace, record])).values()) {
    if (statOf(`${location.workspace}/.`) === "absent") continue;
    const snapshots = snapshotsOf(location, home, owner);
    const entries = readLedger(snapshots.context.store.directory, owner).filter(
      ({ saved, by }) => saved || by === "undo",
    );
    for (const record of records.filter((one) => one.workspace === location.workspace)) {
      const write = isOpen(record) ? await endInterval(record, home, { lost: true, enter: false }) : record;
      const { by = "agent" } = record;
      if (isExact(write)) entries.push({ time: write.since, saved: write.changes, by });
      else if (write.from && write.to) {
        entries.push({ time: write.until ?? write.since, span: { ...write, from: write.from, to: write.to }, by });
      }
    }
    for (const one of await versionsIn(entries, snapshots)) found.push(one);
  }
  const keyOf = ({ raw, version, by }: StoredVersion) => `${by === "restore"} ${version} ${raw}`;
  const seen = new Set<string>();
  return found
    .reverse()
    .sort((a, b) => b.time - a.time)
    .filter((one) => !seen.has(keyOf(one)) && seen.add(keyOf(one)));
}

async function versionsIn(entries: LedgerEntry[], snapshots: Snapshots): Promise<StoredVersion[]> {
  const found: StoredVersion[] = [];
  const expired = (error: PerdureError): Change[] | Promise<never> =>
    error.code === "no-snapshot" ? [] : Promise.reject(error);
  for (const { time, span, saved = [], by = "agent" } of entries) {
    for (const { path: raw, before: entry } of span ? await changesIn(snapshots.context, span).catch(expired) : saved) {
      if (entry) found.push({ path: readablePath(raw), version: versionOf(entry), time, by, raw, entry, snapshots });
    }
  }
  const missing = await snapshots.context.store.missing(found.map(({ entry }) => entry.blob));
  return found.filter(({ entry }) => !missing.has(entry.blob));
}

export const versionsOf = async (events: readonly Event[], options: VersionOptions) =>
  (await findVersions(events, options)).map(described);

/** The version to put back of a file, or of each file in a folder. */
async function chooseVersions(
  events: readonly Event[],
  path: string,
  options: VersionOptions,
): Promise<StoredVersion[]> {
  const { version } = options;
  const isAsked = ({ raw, snapshots: { root } }: StoredVersion) => {
    const absolute = resolve(root, path);
    const top = isWithin(root, absolute) && !isAbsolute(raw) ? relative(root, absolute) : absolute;
    return top === "" || isAtOrBelow(rawPath(top), raw);
  };
  const all = (await findVersions(events, options)).filter(isAsked);
  const matching = all.filter((one) => (version ? one.version === version : one.by !== "restore"));
  if (matching.length) return [...new Map(matching.reverse().map((one) => [one.raw, one])).values()];
  const newest = all.slice(0, 10).map((one) => one.version);
  const known = all.length
    ? `These are: ${newest.join(", ")}.`
    : "It was never replaced, or its snapshots have expired.";
  throw new PerdureError("nothing-saved", `No version ${version ? `${version} ` : ""}of ${path} is saved. ${known}`);
}

/** The bytes of the version that `restoreFiles` would put back. */
export async function contentOf(events: readonly Event[], path: string, options: VersionOptions): Promise<Buffer> {
  const [one, other] = await chooseVersions(events, path, options);
  if (one && !other) for await (const bytes of one.snapshots.context.store.read([one.entry.blob])) return bytes;
  throw new PerdureError("invalid-path", `${path} is a folder. Name one file in it.`);
}

export async function restoreFiles(
  events: readonly Event[],
  path: string,
  options: VersionOptions,
): Promise<RestoredFile[]> {
  if (timelineOf(events).inCopy) {
    const remedy = "Print the saved version instead, with --print.";
    throw new PerdureError("workspace-elsewhere", `The session works in a copy that moves between machines. ${remedy}`);
  }
  const chosen = await chooseVersions(events, path, options);
  const restored: RestoredFile[] = [];
  for (const snapshots of new Set(chosen.map((one) => one.snapshots))) {
    for (const outside of [false, true]) {
      const batch = chosen.filter((one) => one.snapshots === snapshots && isAbsolute(one.raw) === outside);
      if (batch.length) for (const file of await restoreBatch(batch, snapshots, outside)) restored.push(file);
    }
  }
  return restored;
}

async function restoreBatch(batch: StoredVersion[], { context }: Snapshots, outside: boolean): Promise<RestoredFile[]> {
  const root = outside ? "/" : context.root;
  const inner = (path: RawPath) => (outside ? path.slice(1) : path);
  const changes = new Map<RawPath, Change>();
  for (const { raw: path, entry } of batch) {
    const before = await saveFile(context.store, pathUnder(root, inner(path)));
    if (!sameEntry(before, entry)) changes.set(path, { path, before, after: entry });
  }
  const saved = [...changes.values()];
  if (saved.length) addToLedger(context.store.directory, context.owner, { saved, changes: saved, by: "restore" });
  const left = await applyChanges(
    root,
    context.store,
    saved.map((change) => ({ ...change, path: inner(change.path) })),
  );
  return batch.map((one) => {
    const change = changes.get(one.raw);
    const outcome = !change ? "unchanged" : left.some(({ path }) => path === inner(one.raw)) ? "blocked" : "restored";
    return { ...described(one), outcome, replaced: change?.before && versionOf(change.before) };
  });
}
