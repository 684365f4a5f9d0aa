import { textOf } from "../../core/content.ts";
import { callId } from "../../core/events.ts";
import type { Event } from "../../index.ts";
import type { Exact, Move, Span } from "../../workspace/changes.ts";
import { MOVED } from "../../workspace/records.ts";
import type { ApplyOptions } from "../../workspace/restore.ts";
import type { OutsideEffect } from "./effects.ts";

/** The namespaces of `WriteInterval` and `ExactWrite` records. */
export const INTERVAL = "history";
export const EXACT = "history.exact";
/** The hidden workflow that takes turns back, and the namespace of its `Trace` records. */
export const UNDO = "perdure_undo";

/** Where snapshots are taken, and what they must leave out, as the sandbox's policy gives it. */
export interface Place {
  workspace: string;
  /** Knows the folder again under another name. */
  identity?: string;
  denyRead?: readonly string[];
  protectedPaths?: readonly string[];
}

export const placeOf = ({ workspace, identity, denyRead, protectedPaths }: Place): Place => ({
  workspace,
  identity,
  denyRead,
  protectedPaths,
});

/**
 * A time in which the agent could write unseen, as while a command runs. It is recorded as it begins, and again as it
 * ends. Earlier versions recorded one for all of a turn's calls.
 */
export interface WriteInterval extends Place, Partial<Span> {
  turn: number;
  /** When it began, by the machine's clock. With the session, this names it. */
  since: number;
  /** The size of the repository's log of commits and checkouts as it began, and whether that grew. */
  reflog?: number;
  movedHead?: boolean;
  /** It began in an earlier folder. The files here were restored, so their times say nothing. */
  moved?: boolean;
  /** Why it has no snapshot. */
  fault?: string;
  /** The file that is stamped if its process dies. */
  mark?: string;
  /** The workspace is a copy that moves between machines. */
  copy?: boolean;
}

/** What a file tool did. One with no change tells where the turn worked. */
export interface ExactWrite extends Place, Exact {
  turn: number;
  since: number;
  /** It was made inside a write interval, which has the change too. */
  covered?: boolean;
  /** A snapshot of the whole workspace, after the writes so far. */
  base?: string;
}

export type Write = WriteInterval | ExactWrite;

/** What an undo does to the files: it changes them from one snapshot to the other, and then makes the moves. */
export interface FileUndo extends Place, ApplyOptions {
  from: string;
  to: string;
  moves?: Move[];
}

export interface Turn {
  /** Of the event that began it. */
  seq: number;
  /** The user's first words in it, or the name of the tool that was called. */
  prompt: string;
  events: Event[];
  writes: Write[];
  /** Its calls before this event were made by the session that this one is a fork of. */
  forkedAt?: number;
}

/** What an undo leaves in the log, for the next to build on. */
export interface Trace {
  /** `revert` took back some files, and left the conversation. */
  action: "undo" | "redo" | "compensate" | "revert";
  turns: { seq: number; prompt: string }[];
  /** What it did to the files. */
  change?: FileUndo;
  effects: OutsideEffect[];
}

export interface Timeline {
  /** The turns that stand, oldest first. */
  turns: Turn[];
  /** The undos that can be taken back, oldest first. `seq` is where each began. */
  undos: { seq: number; turns: Turn[]; change?: Trace["change"] }[];
  /** The effects whose compensations have been tried, by call. */
  settled: Map<string, OutsideEffect>;
  /** All that was ever done to the files, undone or not. */
  history: (Write & { by?: "undo" })[];
  /** The session works in a copy that moves between machines. */
  inCopy: boolean;
}

/** Reads from a log which turns stand, and which were undone. A `copy` of the session's folder is read in its place. */
export function timelineOf(events: readonly Event[], copy?: string): Timeline {
  const timeline: Timeline = { turns: [], undos: [], settled: new Map(), history: [], inCopy: false };
  const said = new Map<number, Event<"message.received" | "order.received">>();
  const all = new Map<number, Turn>();
  let current: Turn | undefined;
  let folder: string | undefined;
  let undoing: { seq: number; call?: string; trace?: Trace } | undefined;
  for (const event of events) {
    if (event.type === "message.received" || event.type === "order.received") said.set(event.seq, event);
    else if (event.type === "turn.started") {
      const order = said.get(event.data.order ?? 0);
      const { tool = "", quiet = false } = order?.type === "order.received" ? order.data : {};
      undoing = tool === UNDO ? { seq: event.seq } : undefined;
      current = quiet ? undefined : { seq: event.seq, prompt: tool, events: order ? [order] : [], writes: [] };
      if (!current) continue;
      all.set(current.seq, current);
      timeline.turns.push(current);
      timeline.undos = [];
    } else if (event.type === "model.requested" && current) {
      current.prompt ||= textOf(event.data.admits?.map((seq) => said.get(seq)).find(Boolean)?.content);
    } else if (event.type === "record" && [INTERVAL, EXACT].includes(event.data.namespace)) {
      const write = event.data.value as Write;
      for (const writes of [timeline.history, all.get(write.turn)?.writes ?? []]) {
        const begun = isExact(write) ? -1 : writes.findLastIndex((one) => !isExact(one));
        writes[writes[begun]?.since === write.since ? begun : writes.length] = write;
      }
    } else if (undoing && event.type === "record" && event.data.namespace === UNDO) {
      undoing.trace = event.data.value as Trace;
      const { change } = undoing.trace;
      if (change) timeline.history.push({ ...change, turn: undoing.seq, since: event.time, by: "undo" });
    } else if (event.type === "record" && event.data.namespace === MOVED) folder = event.data.value as string;
    else if (event.type === "session.forked") {
      for (const turn of all.values()) turn.forkedAt = event.seq;
    } else if (event.type === "session.imported") {
      // A log from a file may name any folder, so nothing in it leads to a file here.
      for (const turn of all.values()) turn.writes = turn.writes.slice(0, 1).map(imported);
      for (const undo of timeline.undos) undo.change = undefined;
      [timeline.history, folder] = [[], undefined];
    } else if (undoing && event.type === "call.requested") undoing.call ??= callId(event.seq);
    else if (event.type === "call.finished" && event.data.call === undoing?.call && event.data.status === "ok") {
      if (undoing.trace) follow(timeline, undoing.seq, undoing.trace);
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

/** Snapshots move with a session, so what was recorded of an earlier folder holds for its present one. */
export function movedTo<T extends Place>(folder: string | undefined, place: T): T {
  return folder && folder !== place.workspace ? { ...place, workspace: folder, moved: true } : place;
}

export const isExact = (write: Write): write is ExactWrite => "changes" in write;

export const isOpen = (write: Write): write is WriteInterval & { to?: undefined } =>
  !isExact(write) && !write.to && !write.fault;

const imported = ({ turn, since }: Write): WriteInterval => ({
  turn,
  since,
  workspace: "",
  fault: "The turn was imported, and snapshots stay where they were taken.",
});

function follow(timeline: Timeline, seq: number, { action, turns, change, effects }: Trace): void {
  for (const effect of effects) if (effect.state !== "compensable") timeline.settled.set(effect.call, effect);
  if (action === "undo") timeline.undos.push({ seq, change, turns: timeline.turns.splice(-turns.length) });
  if (action === "redo") timeline.turns.push(...(timeline.undos.pop()?.turns ?? []));
}
