import { closeSync, mkdirSync, openSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { dataOf } from "../../core/content.ts";
import { messageOf } from "../../core/errors.ts";
import { callId } from "../../core/events.ts";
import type { Event } from "../../index.ts";
import { afterDeath } from "../../sandbox/death-watch.ts";
import type { Change } from "../../workspace/changes.ts";
import { repositoryOf } from "../../workspace/ignore.ts";
import { foldersOf, pathUnder, type RawPath, statOf } from "../../workspace/paths.ts";
import { Snapshots } from "../../workspace/snapshots.ts";
import { hiddenIn } from "./hidden.ts";
import { type Place, STRETCH, type Stretch } from "./timeline.ts";

/** The kernel stamps files from a clock that can lag the one in the log by a tick. */
const CLOCK_TICK = 10;
/** Some file systems count only whole seconds, or pairs of them. */
const COARSE_TICK = 2000;

export function snapshotsOf(place: Place, home: string, signal?: AbortSignal): Snapshots {
  return new Snapshots({ workspace: place.workspace, home, signal, hidden: hiddenIn(place) });
}

export async function beginStretch(place: Place, home: string, turn: number): Promise<Stretch> {
  const stretch = { ...place, turn, since: Date.now() };
  try {
    return { ...stretch, from: await snapshotsOf(place, home).take({ prune: true }), reflog: reflogSize(place) };
  } catch (error) {
    return { ...stretch, fault: messageOf(error) };
  }
}

/** Ends a stretch, this process's own or one that a crash left open. `events` must hold all of its turn. */
export async function endStretch(stretch: Stretch, home: string, events: readonly Event[]): Promise<Stretch> {
  try {
    const snapshots = snapshotsOf(stretch, home);
    const to = await snapshots.take();
    const changes = to === stretch.from ? [] : await snapshots.changes(stretch.from ?? "", to);
    const foreign = stretch.moved ? [] : foreignAmong(changes, snapshots.root, writingTimes(stretch, home, events));
    return { ...stretch, to, foreign, movedHead: reflogSize(stretch) !== stretch.reflog };
  } catch (error) {
    return { ...stretch, fault: messageOf(error) };
  }
}

function reflogSize({ workspace }: Place): number {
  const repository = repositoryOf(workspace);
  const stat = repository && statOf(join(repository.gitDirectory, "logs/HEAD"));
  return typeof stat === "object" ? stat.size : 0;
}

const markOf = ({ turn, since }: Stretch, home: string) => join(home, "snapshots", "deaths", `${since}-${turn}`);

/**
 * The log can't say when its writer was killed, and that moment parts a lost command's changes from the user's.
 * So a small process waits for this one's pipe to close, and then stamps a file. Gives the way to dismiss it.
 */
export function watchForDeath(stretch: Stretch, home: string): () => void {
  mkdirSync(dirname(markOf(stretch, home)), { recursive: true });
  const mark = openSync(markOf(stretch, home), "w");
  const dismiss = afterDeath("echo", [], mark);
  closeSync(mark);
  return dismiss;
}

/** Call it once the stretch's end is in the log. */
export const forgetDeath = (stretch: Stretch, home: string) => rmSync(markOf(stretch, home), { force: true });

/** When calls that can write were running, children and background jobs included. */
function writingTimes(stretch: Stretch, home: string, events: readonly Event[]): [number, number][] {
  const times: [number, number][] = [];
  const running = new Map<string, number>();
  const readers = new Set<string>();
  const jobs = new Set<string>();
  let begun = false;
  let last = stretch.since;
  for (const event of events) {
    if (event.seq < stretch.turn) continue;
    if (begun && event.type === "epoch.opened") break;
    last = event.time;
    if (event.type === "record" && event.data.namespace === STRETCH) {
      begun ||= (event.data.value as Stretch).since === stretch.since;
    } else if (event.type === "call.requested") {
      if (event.data.readOnly) readers.add(callId(event.seq));
      if (Object(dataOf(event.content)).background === true) jobs.add(callId(event.seq));
    } else if (event.type === "call.started" && !readers.has(event.data.call)) {
      running.set(event.data.call, running.get(event.data.call) ?? event.time);
    } else if (event.type === "wait.opened" && event.data.kind === "child") running.set(event.data.call, event.time);
    else if (event.type === "call.finished" && !jobs.has(event.data.call)) {
      const start = running.get(event.data.call);
      if (start !== undefined) times.push([start, event.time + 1]);
      running.delete(event.data.call);
    }
  }
  // The log of a runtime with a clock of its own says nothing about the times of files.
  if (last < stretch.since - COARSE_TICK || last > Date.now() + COARSE_TICK) return [[0, Number.POSITIVE_INFINITY]];
  const mark = statOf(markOf(stretch, home));
  // With no stamp, the process is alive, or else the machine went down with it.
  const alive = typeof mark === "object" && !mark.size && !events.some((event) => outlives(event, last));
  const end = typeof mark === "object" && mark.size ? mark.mtimeMs : alive ? Number.POSITIVE_INFINITY : last;
  return [...times, ...Array.from(running.values(), (start): [number, number] => [start, end])];
}

const outlives = (event: Event, time: number) => event.type === "epoch.opened" && event.time > time;

/** The files that were last touched while no call of the agent's was running. */
function foreignAmong(changes: Change[], root: string, times: [number, number][]): RawPath[] {
  const isForeign = (time: number) => {
    const tick = time % 1000 === 0 ? COARSE_TICK : CLOCK_TICK;
    return !times.some(([start, end]) => time >= start - tick && time < end);
  };
  const foreign: RawPath[] = [];
  const addedTo = new Set<RawPath>();
  for (const { path, after } of changes) {
    const stat = after && statOf(pathUnder(root, path));
    if (typeof stat !== "object" || !isForeign(stat.ctimeMs)) continue;
    foreign.push(path);
    if (stat.birthtimeMs > (times[0]?.[0] ?? 0)) for (const folder of [...foldersOf(path), ""]) addedTo.add(folder);
  }
  // A file that is gone has only its folder's time, which a new file beside it would explain as well.
  for (const { path } of changes.filter(({ after }) => !after)) {
    for (const folder of [...foldersOf(path), ""]) {
      const stat = statOf(pathUnder(root, folder));
      if (typeof stat !== "object") continue;
      if (stat.isDirectory() && !addedTo.has(folder) && isForeign(stat.mtimeMs)) foreign.push(path);
      break;
    }
  }
  return foreign;
}
