// A session as a chat page shows it: each user's message, with the response to it. Instructions, notes, errors, subagents
// and the steps of workflows are left out.

import { dataOf, type FilePart, type ImagePart, type Part, type Source, textOf } from "../core/content.ts";
import type { Delta, Event } from "../core/events.ts";
import { type CallItem, detailOf, type Item, isAction, type MessageItem, type TranscriptTurn } from "./items.ts";
import { Transcript } from "./transcript.ts";

/** A user's message and the response to it, up to the next message. */
export interface Round {
  message: MessageItem;
  /** The `seq` of the event at which the model read the message. */
  seq: number;
  items: { item: Item; seq: number }[];
  turn?: TranscriptTurn;
  blocked?: true;
  /** A process died during it. */
  crashed?: true;
}

export type RoundStatus = "running" | "completed" | "stopped" | "failed" | "limit" | "blocked";

/** A piece of a response. Its `id` is the same in each attempt at a reply, and `step` is the id of the reply. */
export type Block = { id: string; step: string } & (
  | { kind: "text" | "reasoning"; text: string; done: boolean }
  | { kind: "source"; source: Source }
  | { kind: "call"; tool: string; input: unknown; outcome?: Outcome }
  | { kind: "file"; call: string; file: FilePart | ImagePart }
  // Structured output: the JSON so far, and then the value that passed the schema.
  | { kind: "output"; draft?: string; value?: unknown }
);

export type Outcome = { output: unknown } | { error: string; denied?: true };

const CALL_ERRORS = {
  error: "The call failed.",
  denied: "The call was not allowed.",
  cancelled: "The call was cancelled.",
  unknown: "The outcome of the call is not known.",
};

export class ChatTranscript {
  readonly transcript = new Transcript();
  /** How many times work has begun or ended. */
  turnChanges = 0;
  /** The messages that a rewind removed. */
  readonly takenBack: MessageItem[] = [];
  readonly #rounds: Round[] = [];
  #structured = false;

  /** The rounds that were not rewound, and then the messages that the model has yet to read. */
  get rounds(): Round[] {
    const unread = this.transcript.queued.map((message) => ({
      message,
      seq: this.transcript.state.seq + 1,
      items: [],
    }));
    // A program's or an operator's own calls are no part of the conversation. A workflow's input is.
    const isShown = ({ message: { order } }: Round) => !order || order.tool === this.transcript.state.config?.agent;
    return [...this.#rounds, ...unread].filter(isShown);
  }

  get #current(): Round | undefined {
    return this.#rounds.findLast(({ blocked }) => !blocked);
  }

  take(event: Event | Delta): void {
    if (event.type === "config.changed" && event.content) {
      this.#structured = Object(dataOf(event.content)).options?.output !== undefined;
    }
    if (event.type === "context.replaced" && event.data.cause === "rewound") this.#rewind(event.data.to);
    for (const change of this.transcript.take(event)) {
      if (change.type === "turn.started" || change.type === "turn.ended") this.turnChanges++;
      if (change.type === "item.started") this.#add(change.item, change.turn);
    }
  }

  #add(item: Item, turn?: TranscriptTurn): void {
    const { seq } = this.transcript.state;
    if (item.kind === "message") return void this.#rounds.push({ message: item, seq, items: [], turn });
    if (item.kind === "notice" && item.code === "blocked") {
      return void Object.assign(this.#rounds.at(-1) ?? {}, { blocked: true });
    }
    const round = this.#current;
    if (!round) return;
    round.turn = turn ?? round.turn;
    if (item.kind === "notice" && item.code === "crash") round.crashed = true;
    // A call starts again after an error.
    if (!round.items.some((known) => known.item === item)) round.items.push({ item, seq });
  }

  #rewind(to: number): void {
    const later = this.#rounds.splice(this.#rounds.findLastIndex(({ seq }) => seq <= to) + 1);
    this.takenBack.push(...later.map(({ message }) => message));
    const items = this.#current?.items ?? [];
    const first = items.findIndex(({ item, seq }) => seq > to || (seq === to && item.kind === "step"));
    if (first >= 0) items.length = first;
  }

  statusOf(round: Round): RoundStatus {
    const { state, turn } = this.transcript;
    if (round.blocked) return "blocked";
    if (round.message.queued) {
      const isHeld = state.pending.some(({ seq, mode }) => `m${seq}` === round.message.id && mode === "held");
      return isHeld ? "stopped" : "running";
    }
    if (round === this.#current && turn?.status === "running") return "running";
    const { status = "completed" } = round.turn ?? {};
    return status === "running" ? "completed" : status === "interrupted" ? "stopped" : status;
  }

  blocksOf(round: Round): Block[] {
    const { streaming } = this.transcript;
    const { message, turn } = round;
    const blocks: Block[] = [];
    let steps = 0;
    const named = (name: string) => ({ id: `${message.id}-${steps}-${name}`, step: `${message.id}-${steps}` });
    for (const { item } of round.items) {
      // A request that came to nothing is not counted, so the next attempt has the same ids.
      if (item.kind === "step" && blocks.at(-1)?.step === named("").step) steps++;
      if ((item.kind === "reply" || item.kind === "reasoning") && item.text && !item.replaced) {
        const kind = item.kind === "reply" ? "text" : "reasoning";
        blocks.push({ kind, ...named(kind), text: item.text, done: !streaming.includes(item) });
        for (const [n, source] of (item.sources ?? []).entries()) {
          blocks.push({ kind: "source", ...named(`source${n}`), source });
        }
      }
      if (item.kind !== "call" || item.parent || !isAction(item)) continue;
      const { id, tool, input } = item;
      const outcome = outcomeOf(item);
      blocks.push({ kind: "call", ...named(""), id, tool, input, outcome });
      const files = item.status === "ok" ? item.result.filter(isFile) : [];
      for (const [n, file] of files.entries())
        blocks.push({ kind: "file", ...named(`${id}-file${n}`), call: id, file });
    }
    const output = { kind: "output", ...named(""), id: `${message.id}-output` } as const;
    const isAnswered = turn?.status === "completed" && this.#rounds.findLast((one) => one.turn === turn) === round;
    const last = blocks.findLast(({ kind }) => kind !== "source");
    if (isAnswered && turn.output !== undefined) blocks.push({ ...output, value: turn.output });
    else if (isAnswered && message.order)
      blocks.push({ kind: "text", ...named("text"), text: turn.answer, done: true });
    else if (this.#structured && last?.kind === "text" && this.statusOf(round) === "running") {
      blocks.push({ ...output, draft: last.text });
    }
    return blocks;
  }
}

export const isFile = (part: Part): part is FilePart | ImagePart => part.type === "file" || part.type === "image";

function outcomeOf(call: CallItem): Outcome | undefined {
  const { status, result } = call;
  if (status === "waiting" || status === "running") return undefined;
  if (status !== "ok") return { error: CALL_ERRORS[status], denied: status === "denied" || undefined };
  // A page draws what an AI SDK tool returned, and not what its `toModelOutput` made of that.
  const output = detailOf(call, "output");
  if (output !== undefined) return { output };
  const [only, ...more] = result.filter(({ type }) => type === "text" || type === "json");
  return { output: only?.type === "json" && !more.length ? only.value : textOf(only && [only, ...more]) };
}
