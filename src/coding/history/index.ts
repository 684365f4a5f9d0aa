import { type Delta, type Event, PerdureError, type Result, type Session } from "../../index.ts";
import { perdureHome } from "../../settings/load.ts";
import type { SessionDiff } from "./files.ts";
import { timelineOf, UNDO } from "./timeline.ts";
import { turnsFor, type UndoReport, type UndoRequest, undoTool } from "./undo.ts";

export interface UndoOptions extends UndoRequest {
  /** The one that the agent was given, if it was. */
  home?: string;
  signal?: AbortSignal;
  onEvent?(event: Event | Delta): void;
}

export interface DiffOptions {
  /** The one that the agent was given, if it was. */
  home?: string;
  /** Shows the last turn alone. */
  last?: boolean;
  /** Puts binary files into the patch. */
  binary?: boolean;
}

/**
 * Takes back a session's last turn: its conversation and its files. Unfinished work is interrupted first.
 * The result is `waiting` if a person must first settle an unknown outcome.
 */
export async function undo(session: Session, options: UndoOptions = {}): Promise<Result<UndoReport>> {
  const { home = perdureHome(), signal, onEvent, ...request } = options;
  const { state } = await session.status();
  if (state === "running") {
    throw new PerdureError("session-busy", `The session "${session.name}" is running. Interrupt it, and then undo.`);
  }
  // The turn is named now, so that a message which is still queued can't change what is undone.
  const [first] = turnsFor(request, timelineOf(await logOf(session)));
  if (state !== "idle") await session.interrupt();
  const result = await session.call(
    undoTool(home),
    { ...request, before: first?.seq },
    { quiet: true, signal, onEvent },
  );
  // A session that asks about every change need not ask whoever has just asked for this one.
  const own = result.waiting.find(({ kind, tool }) => kind === "approval" && tool === UNDO);
  if (!own) return result;
  await session.approve(own.id);
  return (await session.resume({ signal, onEvent })) as Result<UndoReport>;
}

/** The turns that `undo` can go back to, oldest first. Pass one's `seq` as its `before`. */
export async function turns(session: Session): Promise<{ seq: number; prompt: string }[]> {
  return timelineOf(await logOf(session)).turns.map(({ seq, prompt }) => ({ seq, prompt }));
}

/** What a session has changed in its workspace. It only reads, so the session may be running. */
export async function diff(session: Session, options: DiffOptions = {}): Promise<SessionDiff> {
  const { diffOf } = await import("./files.ts");
  return diffOf(await logOf(session), options.home ?? perdureHome(), options);
}

async function logOf(session: Session): Promise<Event[]> {
  const events: Event[] = [];
  for await (const event of session.events()) events.push(event);
  return events;
}
