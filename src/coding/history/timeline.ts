import { textOf } from "../../core/content.ts";
import { callId } from "../../core/events.ts";
import type { Event } from "../../index.ts";
import type { ChangeSpan, ExactChanges, Move } from "../../workspace/changes.ts";
import { MOVED } from "../../workspace/records.ts";
import type { ApplyOptions } from "../../workspace/restore.ts";
import type { OutsideEffect } from "./effects.ts";

/** The namespaces of `WriteInterval` and `ExactWrite` records. */
export const INTERVAL_RECORD = "history";
export const EXACT_RECORD = "history.exact";
/** The name of the hidden workflow that undoes turns, and the namespace of its `UndoRecord`s. */
export const UNDO = "perdure_undo";

/** Where snapshots are taken, and what they must leave out, as the sandbox's policy gives it. */
export interface SnapshotLocation {
  workspace: string;
  /** Identifies the folder after it has been moved. */
  identity?: string;
  denyRead?: readonly string[];
  protectedPaths?: readonly string[];
}

export const locationOf = ({ workspace, identity, denyRead, protectedPaths }: SnapshotLocation): SnapshotLocation => ({
  workspace,
  identity,
  denyRead,
  protectedPaths,
});

/**
 * A period in which the agent may change files without recording them, as while a command runs. It is logged when it
 * begins and again when it ends. Older logs have one for all of a turn's calls.
 */
export interface WriteInterval extends SnapshotLocation, Partial<ChangeSpan> {
  turn: number;
  /** When it began, by this machine's clock. Together with the session, this identifies it. */
  since: number;
  /** The size of HEAD's reflog when it began, and whether that grew. */
  reflog?: number;
  movedHead?: boolean;
  /** It began in an earlier folder. The files here were restored, so their times are meaningless. */
  moved?: boolean;
  /** The error that prevented a snapshot. */
  fault?: string;
  /** The name of the marker file that is written if its process dies. */
  mark?: string;
  /** The workspace is a copy that moves between machines. */
  copy?: boolean;
}

/** What a file tool changed. One with no changes only records the turn's workspace. */
export interface ExactWrite extends SnapshotLocation, ExactChanges {
  turn: number;
  since: number;
  /** It was recorded inside a write interval, which has the change too unless it ended first. */
  covered?: boolean;
  /** A snapshot of the whole workspace, after the writes so far. */
  base?: string;
}

export type WriteRecord = WriteInterval | ExactWrite;

/** What an undo does to the files: it changes them from one snapshot to the other, and then makes the moves. */
export interface FileUndo extends SnapshotLocation, ApplyOptions {
  from: string;
  to: string;
  moves?: Move[];
}

export interface LoggedTurn {
  /** The `seq` of its `turn.started`. */
  seq: number;
  /** The user's first message in it, or the name of the tool that was called. */
  prompt: string;
  events: Event[];
  writes: WriteRecord[];
  /** Its calls before this event were made by the session that this one is a fork of. */
  forkedAt?: number;
}

/** What an undo logs, for later undos and redos. */
export interface UndoRecord {
  /** `revert` restored some files, and kept the conversation. */
  action: "undo" | "redo" | "compensate" | "revert";
  turns: { seq: number; prompt: string }[];
  /** What it did to the files. */
  change?: FileUndo;
  effects: OutsideEffect[];
}

export interface Timeline {
  /** The turns that have not been undone, oldest first. */
  turns: LoggedTurn[];
  /** The undos that can be redone, oldest first. `seq` is where each began. */
  undos: { seq: number; turns: LoggedTurn[]; change?: UndoRecord["change"] }[];
  /** The effects whose compensations have been tried, by call. */
  settled: Map<string, OutsideEffect>;
  /** All that was ever done to the files, undone or not. */
  history: (WriteRecord & { by?: "undo" })[];
  /** The session works in a copy that moves between machines. */
  inCopy: boolean;
}

/** Reads from a log which turns are current, and which were undone. With `copy`, that folder is read instead. */
export function timelineOf(events: readonly Event[], copy?: string): Timeline {
  const timeline: Timeline = { turns: [], undos: [], settled: new Map(), history: [], inCopy: false };
  const received = new Map<number, Event<"message.received" | "order.received">>();
  const all = new Map<number, LoggedTurn>();
  let current: LoggedTurn | undefined;
  let folder: string | undefined;
  let undoing: { seq: number; call?: string; record?: UndoRecord } | undefined;
  for (const event of events) {
    if (event.type === "message.received" || event.type === "order.received") received.set(event.seq, event);
    else if (event.type === "turn.started") {
      const order = received.get(event.data.order ?? 0);
      const { tool = "", quiet = false } = order?.type === "order.received" ? order.data : {};
      undoing = tool === UNDO ? { seq: event.seq } : undefined;
      current = quiet ? undefined : { seq: event.seq, prompt: tool, events: order ? [order] : [], writes: [] };
      if (!current) continue;
      all.set(current.seq, current);
      timeline.turns.push(current);
      timeline.undos = [];
    } else if (event.type === "model.requested" && current) {
      current.prompt ||= textOf(event.data.admits?.map((seq) => received.get(seq)).find(Boolean)?.content);
    } else if (event.type === "record" && [INTERVAL_RECORD, EXACT_RECORD].includes(event.data.namespace)) {
      const write = event.data.value as WriteRecord;
      for (const writes of [timeline.history, all.get(write.turn)?.writes ?? []]) {
        const begun = isExact(write) ? -1 : writes.findLastIndex((one) => !isExact(one));
        writes[writes[begun]?.since === write.since ? begun : writes.length] = write;
      }
    } else if (undoing && event.type === "record" && event.data.namespace === UNDO) {
      undoing.record = event.data.value as UndoRecord;
      const { change } = undoing.record;
      if (change) timeline.history.push({ ...change, turn: undoing.seq, since: event.time, by: "undo" });
    } else if (event.type === "record" && event.data.namespace === MOVED) folder = event.data.value as string;
    else if (event.type === "session.forked") {
      for (const turn of all.values()) turn.forkedAt = event.seq;
    } else if (event.type === "session.imported") {
      // An imported log could name any folder, so its paths are never used on this machine.
      for (const turn of all.values()) turn.writes = turn.writes.slice(0, 1).map(imported);
      for (const undo of timeline.undos) undo.change = undefined;
      [timeline.history, folder] = [[], undefined];
    } else if (undoing && event.type === "call.requested") undoing.call ??= callId(event.seq);
    else if (event.type === "call.finished" && event.data.call === undoing?.call && event.data.status === "ok") {
      if (undoing.record) applyUndo(timeline, undoing.seq, undoing.record);
    }
    current?.events.push(event);
  }
  folder = copy ?? folder;
  for (const turn of all.values()) turn.writes = turn.writes.map((write) => movedTo(folder, write));
  for (const undo of timeline.undos) undo.change &&= movedTo(folder, undo.change);
  return {
    ...timeline,
    history: timeline.history.map((write) => movedTo(folder, write)),
    inCopy: folder !== undefined,
  };
}

/** Points a record at the session's current folder. Snapshots move with a session, so it stays valid. */
export function movedTo<T extends SnapshotLocation>(folder: string | undefined, location: T): T {
  return folder && folder !== location.workspace ? { ...location, workspace: folder, moved: true } : location;
}

export const isExact = (write: WriteRecord): write is ExactWrite => "changes" in write;

export const isOpen = (write: WriteRecord): write is WriteInterval & { to?: undefined } =>
  !isExact(write) && !write.to && !write.fault;

const imported = ({ turn, since }: WriteRecord): WriteInterval => ({
  turn,
  since,
  workspace: "",
  fault: "The turn was imported, and snapshots stay where they were taken.",
});

function applyUndo(timeline: Timeline, seq: number, { action, turns, change, effects }: UndoRecord): void {
  for (const effect of effects) if (effect.state !== "compensable") timeline.settled.set(effect.call, effect);
  if (action === "undo") timeline.undos.push({ seq, change, turns: timeline.turns.splice(-turns.length) });
  if (action === "redo") timeline.turns.push(...(timeline.undos.pop()?.turns ?? []));
}
