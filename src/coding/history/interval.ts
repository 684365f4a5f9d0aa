import { closeSync, mkdirSync, openSync, realpathSync, rmSync } from "node:fs";
import { uptime } from "node:os";
import { dirname, join } from "node:path";
import { messageOf } from "../../core/errors.ts";
import { afterDeath } from "../../sandbox/death-watch.ts";
import { type Change, type ChangeSpan, changesIn } from "../../workspace/changes.ts";
import { repositoryOf } from "../../workspace/ignore.ts";
import { captureIgnored, trackUnsaved } from "../../workspace/ignored-files.ts";
import { addToLedger } from "../../workspace/ledger.ts";
import { identityOf, parentFolders, pathUnder, type RawPath, statOf } from "../../workspace/paths.ts";
import { importOldStore } from "../../workspace/saved.ts";
import { Snapshots, snapshotFolderOf } from "../../workspace/snapshots.ts";
import { hiddenIn } from "./hidden.ts";
import type { SnapshotLocation, WriteInterval } from "./timeline.ts";

export function snapshotsOf(location: SnapshotLocation, home: string, owner?: string, signal?: AbortSignal): Snapshots {
  return new Snapshots({ workspace: location.workspace, home, owner, signal, hidden: hiddenIn(location) });
}

/** If the workspace was moved, points the records at its new path and imports their snapshots. */
export function followMove<T extends SnapshotLocation>(
  records: readonly T[],
  present: string | undefined,
  home: string,
): T[] {
  if (!present || statOf(`${present}/.`) === "absent") return [...records];
  const workspace = realpathSync(present);
  const identity = identityOf(statOf(workspace));
  const hasMoved = (old: SnapshotLocation) =>
    old.workspace && old.workspace !== workspace && (old.identity === identity || statOf(old.workspace) === "absent");
  for (const old of new Set(records.filter(hasMoved).map((record) => record.workspace))) {
    importOldStore(new Snapshots({ workspace, home }).context.store, snapshotFolderOf(old, home));
  }
  return records.map((record) => (hasMoved(record) ? { ...record, workspace } : record));
}

async function takeBoth(snapshots: Snapshots, { copy }: WriteInterval, prune: boolean) {
  const main = await snapshots.take({ prune });
  // A copy's snapshots are uploaded to the store, so they must not hold ignored files' contents.
  const ignored = await captureIgnored(snapshots.context, main, !copy);
  snapshots.claim(ignored);
  return { main, ignored };
}

export async function beginInterval(interval: WriteInterval, home: string): Promise<WriteInterval> {
  try {
    const { main, ignored } = await takeBoth(snapshotsOf(interval, home, interval.owner), interval, true);
    return { ...interval, from: main, ignored: { from: ignored, to: ignored }, reflog: reflogSize(interval) };
  } catch (error) {
    return { ...interval, fault: messageOf(error) };
  }
}

/** `lost` means that another process began the interval. `enter` adds it to the ledger, for other sessions. */
export async function endInterval(
  interval: WriteInterval,
  home: string,
  { lost, enter }: { lost: boolean; enter: boolean },
): Promise<WriteInterval> {
  try {
    const { from = "", since, owner, background, moved } = interval;
    const snapshots = snapshotsOf(interval, home, owner);
    const { context, root } = snapshots;
    const taken = await takeBoth(snapshots, interval, false);
    const ignored = interval.ignored && { ...interval.ignored, to: taken.ignored };
    const span: ChangeSpan = { from, to: taken.main, ignored, since, until: Date.now(), owner, background };
    if (!moved) Object.assign(span, await trackUnsaved(context, span));
    if (lost && !moved) {
      const touched = [...(await changesIn(context, span)), ...(span.moves ?? []).map(({ to }) => ({ path: to }))];
      span.foreign = changedAfter(exitTimeOf(interval, home), touched, root);
    }
    const isEmpty = from === span.to && ignored?.from === ignored?.to;
    // A lost interval spans all the time since the crash, and would claim other sessions' changes.
    if (enter && owner && !lost && !isEmpty) addToLedger(context.store.directory, owner, { span, by: "agent" });
    return { ...interval, ...span, since, movedHead: reflogSize(interval) !== interval.reflog };
  } catch (error) {
    return { ...interval, fault: messageOf(error) };
  }
}

function reflogSize({ workspace }: SnapshotLocation): number {
  const repository = repositoryOf(workspace);
  const stat = repository && statOf(join(repository.gitDirectory, "logs/HEAD"));
  return typeof stat === "object" ? stat.size : 0;
}

export const exitMarkerOf = ({ mark, turn, since }: WriteInterval) => mark ?? `${since}-${turn}`;

const exitMarkerPath = (mark: string, home: string) => join(home, "snapshots", "deaths", mark);

/**
 * The log cannot record when its process was killed, but that time separates a lost command's changes from the user's
 * later ones. So a small process waits for this one's pipe to close, and then writes a marker file. Returns a function
 * that stops it.
 */
export function watchForExit(mark: string, home: string): () => void {
  mkdirSync(dirname(exitMarkerPath(mark, home)), { recursive: true });
  const file = openSync(exitMarkerPath(mark, home), "w");
  const stopWatching = afterDeath("echo", [], file);
  closeSync(file);
  return stopWatching;
}

/** Call it once the interval's end is in the log. */
export const removeExitMarker = (mark: string, home: string) => rmSync(exitMarkerPath(mark, home), { force: true });

/** When the process that began an interval ended. If that is unknown, nothing is presumed to be its work. */
function exitTimeOf(interval: WriteInterval, home: string): number {
  const mark = statOf(exitMarkerPath(exitMarkerOf(interval), home));
  if (typeof mark === "string") return interval.since;
  // An empty marker means that the process is alive, or that the machine went down with it.
  const isAlive = mark.mtimeMs > Date.now() - uptime() * 1000;
  return mark.size ? mark.mtimeMs : isAlive ? Number.POSITIVE_INFINITY : interval.since;
}

function changedAfter(time: number, changes: Change[], root: string): RawPath[] {
  const statAt = (path: RawPath) => {
    const stat = statOf(pathUnder(root, path));
    return typeof stat === "object" ? stat : undefined;
  };
  // Renaming a folder changes its `ctime` and its parent's `mtime`, but not its own `mtime` or its files' times.
  const wasRenamed = (folder: RawPath) => {
    const stat = statAt(folder);
    if (!stat || stat.ctimeMs <= Math.max(time, stat.mtimeMs)) return false;
    return (statAt(dirname(folder))?.mtimeMs ?? 0) > time;
  };
  const present = changes.map(({ path }) => path).filter(statAt);
  const later = present.filter((path) => (statAt(path)?.ctimeMs ?? 0) > time || parentFolders(path).some(wasRenamed));
  const born = later.filter((path) => (statAt(path)?.birthtimeMs ?? 0) > time);
  const addedTo = new Set(born.flatMap((path) => [...parentFolders(path), ""]));
  // A deleted file can be dated only by its folder's `mtime`, and only if no file was added there since.
  const deletedLater = changes.filter(({ path }) => {
    const folder = statAt(path) ? undefined : [...parentFolders(path), ""].find(statAt);
    return folder !== undefined && !addedTo.has(folder) && (statAt(folder)?.mtimeMs ?? 0) > time;
  });
  return [...later, ...deletedLater.map(({ path }) => path)];
}
