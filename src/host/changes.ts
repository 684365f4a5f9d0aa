// A session's changes to its workspace, for interfaces that show and undo them.

import { netChangeOf } from "../coding/history/diff.ts";
import type { ChangedFile } from "../coding/history/files.ts";
import { normaliseRequest, undo } from "../coding/history/index.ts";
import { describeKeptFile, describeUndo } from "../coding/history/report.ts";
import { filesOf, type Hunks, hunksOf, type ReviewedFile } from "../coding/history/review.ts";
import { timelineOf } from "../coding/history/timeline.ts";
import { filesFor, turnsFor, type UndoRequest } from "../coding/history/undo.ts";
import { attemptsIn, type LoggedAttempt } from "../coding/writers/attempts-log.ts";
import { PerdureError } from "../core/errors.ts";
import { sessionIdOf } from "../core/session-id.ts";
import { perdureHome } from "../settings/home.ts";
import { eventsOf } from "../transcript/session-api.ts";
import type { SnapshotStore } from "../workspace/store.ts";
import { requireScope } from "./caller.ts";
import type { Host } from "./host.ts";
import { LAUNCH, type Launch } from "./launch.ts";
import { isListed } from "./rights.ts";
import type { HostSession } from "./session.ts";
import { copyFor, PAUSE_AFTER_MS } from "./stored-session.ts";

export type { Hunks, LoggedAttempt, ReviewedFile, UndoRequest };

/** A turn that has not been undone. It is identified by the `seq` of its start, and numbered from 1. */
export interface ListedTurn {
  seq: number;
  number: number;
  prompt: string;
}

export interface Changes {
  turns: ListedTurn[];
  files: ReviewedFile[];
  /** Those of the turn that was asked for, or else of the last one. */
  attempts: LoggedAttempt[];
  warnings: string[];
  canRedo: boolean;
}

export interface UndoPreview {
  /** The turns that are concerned. */
  turns: ListedTurn[];
  files: ChangedFile[];
  /** Files that stay as they are, each with its reason. */
  kept: string[];
  warnings: string[];
  /** Identifies the turns at the time of the preview. An undo that passes it fails if they have changed. */
  seen: string;
}

export interface UndoOutcome {
  /** What was done, as `perdure undo` says it. */
  lines: string[];
  canCompensate: boolean;
}

const PROMPT_SHOWN = 200;
/** No process may be running the session, as under `--no-run`. */
const UNDO_WAIT_MS = 30_000;
/** Less than a copy of a workspace lasts, since its snapshots go with it. */
const LISTED_MS = PAUSE_AFTER_MS / 2;

/** By session's id: the versions of files in its latest list, which are all that `hunksIn` gives out. */
const listed = new Map<string, { store: SnapshotStore; versions: Set<string>; expiry: NodeJS.Timeout }>();
/** By session's id. A session's files are read for one request at a time. */
const reading = new Map<string, Promise<unknown>>();

/** The net change of one turn, or of all that have not been undone. */
export function changesOf(host: Host, name: string, turn?: number): Promise<Changes> {
  return withHistory(host, name, async ({ id, timeline: { turns, undos }, where, listTurn }) => {
    const place = turns.findIndex(({ seq }) => seq === turn);
    const shown = turn === undefined ? turns : turns.filter(({ seq }) => seq === turn);
    const { net, warnings } = await netChangeOf(shown, where, { later: place < 0 ? [] : turns.slice(place + 1) });
    const files = net ? await filesOf(net) : [];
    if (net) {
      clearTimeout(listed.get(id)?.expiry);
      const expiry = setTimeout(() => listed.delete(id), LISTED_MS).unref();
      listed.set(id, {
        store: net.snapshots.context.store,
        versions: new Set(files.map((file) => file.version)),
        expiry,
      });
    }
    const attempts = attemptsIn(shown.at(-1)?.events ?? []);
    return { turns: turns.map(listTurn), files, attempts, warnings, canRedo: undos.length > 0 };
  });
}

/** The lines of a file that `changesOf` listed, in this process or another. */
export async function hunksIn(host: Host, name: string, version: string, turn?: number): Promise<Hunks> {
  const { id } = await readableSession(host, name).row();
  const storeNow = () => (listed.get(id)?.versions.has(version) ? listed.get(id)?.store : undefined);
  const store = storeNow() ?? (await changesOf(host, name, turn).then(storeNow));
  if (!store) throw new PerdureError("file-not-found", "The file has changed since it was listed. List them again.");
  return hunksOf(store, version);
}

/** What an undo would do. It changes nothing. */
export function previewUndoOf(host: Host, name: string, request: UndoRequest): Promise<UndoPreview> {
  return withHistory(host, name, async ({ timeline, where, listTurn }) => {
    const { files, kept, warnings } = await filesFor(normaliseRequest(request), timeline, where);
    return {
      turns: turnsFor(request, timeline).map(listTurn),
      files,
      kept: kept.map((file) => describeKeptFile(file, String)),
      warnings,
      seen: revisionOf(timeline),
    };
  });
}

export async function undoIn(
  host: Host,
  name: string,
  { seen, signal, ...request }: UndoRequest & { seen?: string; signal: AbortSignal },
): Promise<UndoOutcome> {
  const session = host.session(name);
  // It changes both the conversation and the files.
  requireScope(host.caller, "write");
  await session.checked("write");
  await session.checked("sandbox");
  if (seen !== undefined && seen !== revisionOf(timelineOf(await eventsOf(session)))) {
    throw new PerdureError("session-busy", "The session has gone on since this was shown. Look at it again first.");
  }
  const timeout = AbortSignal.timeout(UNDO_WAIT_MS);
  const result = await undo(session, { ...request, signal: AbortSignal.any([signal, timeout]) }).catch((error) => {
    if (!timeout.aborted) throw error;
  });
  if (result?.error) throw new PerdureError(result.error.code, `Nothing more was undone. ${result.error.message}`);
  const report = result?.status === "completed" && result.output;
  if (!report) {
    const until = result ? "once its question is answered" : "as long as a process runs the session";
    return { lines: [`The undo is recorded, and goes on ${until}.`], canCompensate: false };
  }
  const show = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value))?.slice(0, PROMPT_SHOWN);
  return {
    lines: describeUndo(report, show),
    canCompensate: report.effects.some(({ state }) => state === "compensable" || state === "failed"),
  };
}

const revisionOf = ({ turns, undos }: ReturnType<typeof timelineOf>) =>
  `${turns.at(-1)?.seq ?? 0}-${undos.at(-1)?.seq ?? 0}`;

function readableSession(host: Host, name: string): HostSession {
  const { caller } = host;
  requireScope(caller, "read");
  if (!caller.tools || isListed(caller.tools, "read")) return host.session(name);
  throw new PerdureError("forbidden", 'The token has no right to the tool "read". Ask for one that has.');
}

async function withHistory<T>(host: Host, name: string, work: (history: History) => Promise<T>): Promise<T> {
  const session = readableSession(host, name);
  const { id } = await session.row();
  const done = Promise.allSettled([reading.get(id)]).then(async () => work(await historyOf(session, id)));
  reading.set(id, done);
  return done.finally(() => reading.get(id) === done && reading.delete(id));
}

type History = Awaited<ReturnType<typeof historyOf>>;

async function historyOf(session: HostSession, id: string) {
  const [stored, events] = await Promise.all([session.stored(), eventsOf(session)]);
  const workspace = stored.recall<Launch>(LAUNCH)?.cwd ?? stored.workspace;
  const copy = workspace && (await copyFor(stored, workspace, { reading: true, pauseAfter: PAUSE_AFTER_MS }));
  const timeline = timelineOf(events, copy ? copy.folder : undefined);
  const where = { home: perdureHome(), owner: sessionIdOf(events), workspace: timeline.inCopy ? undefined : workspace };
  const all = [...timeline.turns, ...timeline.undos.toReversed().flatMap(({ turns }) => turns)];
  const listTurn = (turn: (typeof all)[number]): ListedTurn => ({
    seq: turn.seq,
    number: all.indexOf(turn) + 1,
    prompt: turn.prompt.slice(0, PROMPT_SHOWN),
  });
  return { id, timeline, where, listTurn };
}
