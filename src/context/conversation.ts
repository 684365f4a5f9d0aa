import { type Part, text, textOf } from "../core/content.ts";
import { callId, type Event } from "../core/events.ts";
import { applyClearing, type Entry, type StepCall, type StepEntry, type TextEntry } from "./entries.ts";
import type { Message } from "./prompt.ts";
import { cut, MAX_RESULT, Renderer } from "./render.ts";
import { sizeOf } from "./size.ts";

/**
 * The version of the projection from a log to a prompt. Any change to a request's bytes must check `Prompt.projection`.
 */
export const PROJECTION = 2;

/**
 * The projection of a log into messages, one event at a time. Messages are only ever added, until an event replaces
 * the context or changes the configuration. So each request extends the last, in any process.
 */
export class Conversation {
  entries: Entry[] = [];
  messages: Message[] = [];
  /** The size of `messages`, in bytes. An image counts as roughly what it costs. */
  size = 0;
  /** Messages and notes that no request has admitted yet. */
  readonly unadmitted = new Map<number, TextEntry>();
  #topics = new Map<string, TextEntry>();
  #renderer = new Renderer();
  #step?: StepEntry & { expected: number };
  /** A step begins at its request, so that a log read from that point cannot mistake a summary for a step. */
  #request?: Event<"model.requested">;
  #orders = new Map<number, Event<"order.received">>();
  #ordered = new Map<string, StepCall & { first: number }>();
  /** Content that a `call.finished` may point back to. */
  #outcomes = new Map<number, Part[]>();

  /** `events` begin at `state.context.from`, or earlier. */
  static of(events: readonly Event[]): Conversation {
    const conversation = new Conversation();
    for (const event of events.some(isRewind) ? withoutRewound(events) : events) conversation.add(event);
    return conversation;
  }

  /** The latest note on a topic that is in the prompt, or about to be. */
  noteOn(topic: string): TextEntry | undefined {
    return this.#topics.get(topic);
  }

  /** The entries without superseded notes, which are dropped whenever the prefix changes anyway. */
  get current(): Entry[] {
    return this.entries.filter((entry) => entry.kind !== "note" || !entry.topic || this.noteOn(entry.topic) === entry);
  }

  /** After a rewind event, build a new conversation with `of` instead. */
  add(event: Event): void {
    const { seq, content = [] } = event;
    switch (event.type) {
      case "message.received":
        this.unadmitted.set(seq, { kind: "message", seq, first: seq, parts: content });
        return;
      case "note.added": {
        const note: TextEntry = { kind: "note", seq, first: seq, parts: content, topic: event.data.topic };
        this.unadmitted.set(seq, note);
        if (!note.topic) return;
        this.unadmitted.delete(this.noteOn(note.topic)?.first ?? 0);
        this.#topics.set(note.topic, note);
        return;
      }
      case "message.screened": {
        const message = this.unadmitted.get(event.data.message);
        if (event.data.blocked) this.unadmitted.delete(event.data.message);
        else if (message && event.content) Object.assign(message, { parts: event.content, size: undefined });
        return;
      }
      case "model.requested":
        this.#request = event;
        return this.#admit(event);
      case "model.replied":
        return this.#openStep(event);
      case "order.received":
        if (!event.data.quiet) this.#orders.set(seq, event);
        return;
      case "call.requested":
        return this.#openCall(event);
      case "call.lost":
      case "call.returned":
      case "wait.answered":
        if (event.content) this.#outcomes.set(seq, event.content);
        return;
      case "call.detached":
        return this.#finishCall({ seq, data: { ...event.data, status: "ok" }, content });
      case "call.finished":
        return this.#finishCall(event);
      case "session.forked":
        this.#closeStep();
        this.unadmitted.clear();
        return this.#indexTopics();
      case "config.changed":
        if (event.data.broke) this.#rebuild(seq, event.data.broke === "model");
        return;
      case "context.replaced":
        return this.#replace(event);
    }
  }

  #push(entry: Entry): void {
    this.entries.push(entry);
    entry.size = 0;
    for (const message of this.#renderer.render(entry)) {
      this.messages.push(message);
      entry.size += sizeOf(message);
    }
    this.size += entry.size;
  }

  #admit({ seq, data: { admits = [] } }: Event<"model.requested">): void {
    this.#closeStep();
    for (const admitted of admits) {
      const text = this.unadmitted.get(admitted);
      if (!text) continue;
      this.unadmitted.delete(admitted);
      text.seq = seq;
      this.#push(text);
    }
  }

  #openStep({ seq, data: { calls: expected = 0, refused }, content: parts = [] }: Event<"model.replied">): void {
    if (this.#request?.data.purpose !== "step" || refused) return;
    this.#step = { kind: "step", seq, first: this.#request.seq, parts, calls: [], expected };
    if (!expected) this.#closeStep();
  }

  #openCall({ seq, data, content = [] }: Event<"call.requested">): void {
    if (data.parent || data.follows) return;
    const call: StepCall = { id: callId(seq), wireId: data.wireId, name: data.name, input: content };
    if (data.order === undefined) return void this.#step?.calls.push(call);
    const order = this.#orders.get(data.order);
    if (order) this.#ordered.set(call.id, { ...call, input: order.content ?? [], first: order.seq });
    this.#orders.delete(data.order);
  }

  #finishCall({ seq, data, content }: Pick<Event<"call.finished">, "seq" | "data" | "content">): void {
    const { status, cap, from = 0 } = data;
    const result = { status, cap, parts: content ?? this.#outcomes.get(from) ?? [] };
    this.#outcomes.delete(from);
    if (data.detached) {
      const heading = `The background call ${data.call} to ${data.detached} has ended (${status}). Its result, as a tool's:`;
      const parts = [text(`${heading}\n${cut(textOf(result.parts), cap ?? MAX_RESULT, `call ${data.call}`)}`)];
      return void this.unadmitted.set(seq, { kind: "note", seq, first: seq, parts });
    }
    const ordered = this.#ordered.get(data.call);
    if (ordered) {
      this.#ordered.delete(data.call);
      this.#closeStep();
      return this.#push({ kind: "order", seq, first: ordered.first, call: { ...ordered, result } });
    }
    const step = this.#step;
    const call = step?.calls.find(({ id }) => id === data.call);
    if (!step || !call) return;
    call.result = result;
    if (--step.expected === 0) this.#closeStep();
  }

  /** A step enters the prompt whole. A call that a fork or a rewind left open gets a placeholder result. */
  #closeStep(): void {
    if (this.#step) this.#push(this.#step);
    this.#step = undefined;
  }

  #replace({ seq, data, content = [] }: Event<"context.replaced">): void {
    this.#closeStep();
    if (data.cause === "rewound") return this.#indexTopics();
    if (data.cause === "compacted") {
      const kept = this.current.filter((entry) => entry.seq >= data.keep);
      this.entries = [{ kind: "summary", seq: 0, first: seq, parts: content }, ...kept];
    } else {
      this.entries = this.current.map((entry) => applyClearing(entry, data));
      for (const [first, text] of this.unadmitted) this.unadmitted.set(first, applyClearing(text, data));
    }
    this.#rebuild(seq, data.cause === "compacted");
  }

  /**
   * The prefix changed at `seq`. Providers reject earlier opaque items after that, and reasoning only suits its own
   * model.
   */
  #rebuild(seq: number, forgetReasoning: boolean): void {
    const { entries } = this;
    this.#renderer = new Renderer(seq, forgetReasoning ? seq : this.#renderer.reasoningFrom);
    this.entries = [];
    this.messages = [];
    this.size = 0;
    for (const entry of entries) this.#push(entry);
    this.#indexTopics();
  }

  #indexTopics(): void {
    this.#topics.clear();
    for (const entry of [...this.entries, ...this.unadmitted.values()]) {
      if (entry.kind === "note" && entry.topic) this.#topics.set(entry.topic, entry);
    }
  }
}

export const isRewind = (event: Event) => event.type === "context.replaced" && event.data.cause === "rewound";

/** The events that still count, without those that a rewind undid. */
function withoutRewound(events: readonly Event[]): Event[] {
  const kept: Event[] = [];
  const admitted = new Set<number>();
  const rewound = new Set<number>();
  let until = Number.POSITIVE_INFINITY;
  for (const event of events.toReversed()) {
    const counts = event.seq <= until;
    if (event.type === "model.requested")
      for (const seq of event.data.admits ?? []) (counts ? admitted : rewound).add(seq);
    if (counts && event.type === "context.replaced" && event.data.cause === "rewound") until = event.data.to;
    // A message or note is dropped only if the requests that admitted it were all rewound.
    if (event.type === "message.received" || event.type === "note.added" || isLateResult(event)) {
      if (admitted.has(event.seq) || !rewound.has(event.seq)) kept.push(event);
    } else if (counts || SURVIVES_REWIND.has(event.type)) kept.push(event);
  }
  return kept.reverse();
}

const isLateResult = (event: Event) => event.type === "call.finished" && event.data.detached !== undefined;

const SURVIVES_REWIND = new Set(["message.screened", "config.changed", "session.forked", "order.received"]);
