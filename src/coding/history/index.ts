import { posix } from "node:path";
import { sessionIdOf } from "../../core/session-id.ts";
import { type Delta, type Event, PerdureError, type Result, type Session } from "../../index.ts";
import { perdureHome } from "../../settings/home.ts";
import { eventsOf } from "../../transcript/session-api.ts";
import type { SessionDiff } from "./diff.ts";
import type { FilePlan } from "./files.ts";
import type { RestoredFile, RestoreOptions, SavedVersion } from "./restore.ts";
import { timelineOf, UNDO } from "./timeline.ts";
import { filesFor, turnsFor, type UndoReport, type UndoRequest, undoTool } from "./undo.ts";

/** The methods needed, so that a session in the daemon works as well as a local one. */
type ReadableSession = Pick<Session, "name" | "status" | "events">;
type WritableSession = ReadableSession & Pick<Session, "interrupt" | "approve" | "resume" | "call">;

export interface UndoOptions extends UndoRequest {
  /** The `home` that the agent was given, if any. */
  home?: string;
  /** For a preview: where the workspace is, if it has moved since the session last ran. */
  workspace?: string;
  signal?: AbortSignal;
  onEvent?(event: Event | Delta): void;
}

export interface DiffOptions {
  /** The `home` that the agent was given, if any. */
  home?: string;
  /** Shows the last turn alone. */
  last?: boolean;
  /** Puts binary files into the patch. */
  binary?: boolean;
  /** Shows just these files and folders, by their paths from the workspace. */
  only?: string[];
  /** Where the workspace is, if it has moved since the session last ran. */
  workspace?: string;
}

/**
 * Undoes a session's last turn: its conversation and its files. Unfinished work is interrupted first. The result is
 * `waiting` if the user must first resolve an unknown outcome.
 */
export async function undo(session: WritableSession, options: UndoOptions = {}): Promise<Result<UndoReport>> {
  const { home = perdureHome(), workspace: _, signal, onEvent, ...request } = normaliseRequest(options);
  const { state } = await session.status();
  if (state === "running") {
    throw new PerdureError("session-busy", `The session "${session.name}" is running. Interrupt it, and then undo.`);
  }
  // Choose the turn now, so that a message which is still queued cannot change what is undone.
  const [first] = turnsFor(request, timelineOf(await eventsOf(session)));
  if (state !== "idle" && request.only) {
    throw new PerdureError(
      "session-busy",
      `The session "${session.name}" has unfinished work. Finish or interrupt it first.`,
    );
  }
  if (state !== "idle") await session.interrupt();
  const result = await session.call(
    undoTool(home),
    { ...request, before: first?.seq },
    { quiet: true, signal, onEvent },
  );
  // Even if the session asks about every change, the user has just requested this one.
  const own = result.waiting.find(({ kind, tool }) => kind === "approval" && tool === UNDO);
  if (!own) return result;
  await session.approve(own.id);
  return (await session.resume({ signal, onEvent })) as Result<UndoReport>;
}

/**
 * What `undo` would do to the files. It changes nothing. Show the user the files that are `presumed`, and pass those
 * that they want to `undo` as `keep`.
 */
export async function previewUndo(
  session: ReadableSession,
  options: UndoOptions = {},
): Promise<Omit<FilePlan, "change">> {
  const [events, where] = await Promise.all([eventsOf(session), locate(session, options)]);
  const { change: _, ...plan } = await filesFor(normaliseRequest(options), timelineOf(events), {
    ...where,
    owner: sessionIdOf(events),
  });
  return plan;
}

/** The turns that `undo` can go back to, oldest first. Pass one's `seq` as its `before`. */
export async function turns(session: ReadableSession): Promise<{ seq: number; prompt: string }[]> {
  return timelineOf(await eventsOf(session)).turns.map(({ seq, prompt }) => ({ seq, prompt }));
}

/** What a session has changed in its workspace. It only reads, so the session may be running. */
export async function diff(session: ReadableSession, options: DiffOptions = {}): Promise<SessionDiff> {
  const { diffOf } = await import("./diff.ts");
  const where = await locate(session, options);
  return diffOf(await eventsOf(session), where.home, { ...normaliseRequest(options), ...where });
}

/** Each version of a file that the agent, an undo or a restore has replaced or deleted, newest first. */
export async function savedVersions(session: ReadableSession, options: RestoreOptions = {}): Promise<SavedVersion[]> {
  const { versionsOf } = await import("./restore.ts");
  return versionsOf(await eventsOf(session), await locate(session, options));
}

/** Puts back a saved version of a file, or of each file in a folder. What is there now is saved first. */
export async function restore(
  session: ReadableSession,
  path: string,
  options: RestoreOptions = {},
): Promise<RestoredFile[]> {
  const { restoreFiles } = await import("./restore.ts");
  return restoreFiles(await eventsOf(session), path, { ...options, ...(await locate(session, options)) });
}

async function locate(session: ReadableSession, { home = perdureHome(), workspace }: RestoreOptions) {
  return { home, workspace: workspace ?? (await session.status()).workspace };
}

/** Normalises paths, or a different spelling would let undo replace a file that the user asked to keep. */
export function normaliseRequest<T extends UndoRequest>(request: T): T {
  if (request.only && (request.compensate || (request.action ?? "undo") !== "undo")) {
    throw new PerdureError("invalid-option", "Single files can be undone, but not redone or compensated.");
  }
  const normalisePath = (given: string) => {
    const path = posix.normalize(given).replace(/\/$/, "");
    if (path && !/^(\/|\.\.?(\/|$))/.test(path)) return path;
    throw new PerdureError(
      "invalid-path",
      `"${given}" is not a path from the workspace to something in it, such as src/a.ts.`,
    );
  };
  return { ...request, keep: request.keep?.map(normalisePath), only: request.only?.map(normalisePath) };
}
