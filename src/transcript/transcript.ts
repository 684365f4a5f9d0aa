import { dataOf, type Part, textOf } from "../core/content.ts";
import { callId, type Delta, type Event } from "../core/events.ts";
import { apply } from "../core/fold.ts";
import { initialState } from "../core/state.ts";
import type { CallItem, Change, Item, MessageItem, TextItem, Turn } from "./items.ts";

type Changes = Iterable<Change>;

/** Turns a session's events and deltas into changes to its turns. It keeps the latest turn and nothing older. */
export class Transcript {
  readonly state = initialState();
  turn?: Turn;
  /** Messages that no turn has taken yet, by `seq`. */
  readonly #unread = new Map<number, MessageItem>();
  /** Calls with no outcome. One shows once it starts, asks or ends. */
  readonly #calls = new Map<string, CallItem>();
  /** Outcomes that a later event refers to, by `seq`. */
  readonly #outcomes = new Map<number, Part[]>();
  readonly #open = new Map<string, Item>();

  /** A fault ended the turn for its client, though the log keeps it open. The next message should join it. */
  get stalled(): boolean {
    return this.state.turn !== undefined && this.turn?.status === "failed";
  }

  /** The messages that wait for a turn of their own. */
  get queued(): MessageItem[] {
    return [...this.#unread.values()];
  }

  *take(event: Event | Delta): Changes {
    if (event.type === "delta") return yield* this.#delta(event);
    const { request, turn: open } = this.state;
    if (this.stalled && goesOn(event)) yield* this.#begin(event, this.turn);
    apply(this.state, event);
    if (event.type === "message.received" || event.type === "order.received") {
      const item = { id: `m${event.seq}`, sentAs: event.data.id, parts: event.content ?? [] };
      this.#unread.set(event.seq, { kind: "message", ...item });
    }
    if (event.type === "session.forked") this.#unread.clear();
    if (event.type === "turn.started") yield* this.#begin(event);
    const { turn } = this;
    if (turn?.status !== "running") return;

    switch (event.type) {
      case "model.requested":
        yield* this.#close(turn, isText);
        return yield* this.#read(turn, event.data.admits ?? []);
      case "message.screened":
        return event.data.blocked ? yield* this.#read(turn, [event.data.message]) : undefined;
      case "model.replied":
        if (request?.purpose === "step") yield* this.#replied(turn, request.seq, event.content ?? []);
        return yield { ...this.#at(turn), type: "usage", total: this.state.usage, last: event.data.usage };
      case "context.replaced":
        if (event.data.cause === "compacted") yield* this.#whole(turn, { kind: "compaction", id: `x${event.seq}` });
        return;
      case "record":
        return yield { ...this.#at(turn), type: "record", ...event.data };
      case "turn.ended":
        if (open?.order) return yield* this.#fulfilled(turn, event);
        yield* this.#concluded(turn, event);
        return yield* this.#end(turn, event.data.status, event.data.error);
      case "run.failed":
        return yield* this.#end(turn, "failed", event.data);
      case "session.forked":
        return this.state.turn ? undefined : yield* this.#end(turn, "interrupted");
      default:
        return yield* this.#call(turn, event);
    }
  }

  #at(turn: Turn) {
    return { turn, time: this.state.time };
  }

  /** Work that goes on after a fault is the same turn again, unless a new message set it going. */
  *#begin({ seq, time }: Event, failed?: Turn): Changes {
    const { turn: open, pending } = this.state;
    const joining = pending.find(({ kind, mode }) => kind === "message" && mode === "join");
    const first = (failed ? undefined : open?.order) ?? joining?.seq;
    const id = first === undefined ? undefined : this.#unread.get(first)?.sentAs;
    const fresh = { id: id ?? `t${seq}`, items: [], startedAt: time, steps: this.state.steps, answer: "" };
    const turn: Turn = { ...(failed && !first ? failed : fresh), status: "running", error: undefined };
    this.turn = Object.assign(turn, { endedAt: undefined });
    yield { type: "turn.started", turn, time };
    if (first) yield* this.#read(turn, [first]);
  }

  *#end(turn: Turn, status: Turn["status"], error?: Turn["error"]): Changes {
    for (const item of this.#open.values()) if (item.kind === "call") item.status = "unknown";
    yield* this.#close(turn, () => true);
    if (!this.state.turn) this.#calls.clear();
    this.#outcomes.clear();
    Object.assign(turn, { status, error, endedAt: this.state.time, steps: this.state.steps });
    yield { ...this.#at(turn), type: "turn.ended" };
  }

  *#read(turn: Turn, messages: number[]): Changes {
    for (const seq of messages) {
      const item = this.#unread.get(seq);
      this.#unread.delete(seq);
      if (item) yield* this.#whole(turn, item);
    }
  }

  *#delta(delta: Delta): Changes {
    const { turn, state } = this;
    if (turn?.status !== "running") return;
    if (delta.kind === "output") {
      const item = this.#open.get(delta.call);
      if (item?.kind === "call" && delta.text) yield { ...this.#at(turn), type: "item.grew", item, text: delta.text };
    } else if (delta.kind === "text" || delta.kind === "reasoning") {
      const kind = delta.kind === "text" ? "reply" : "reasoning";
      if (state.request?.purpose === "step") yield* this.#grow(turn, this.#text(kind, state.request.seq), delta.text);
    } else {
      if (delta.kind === "reset") for (const item of this.#open.values()) if (isText(item)) item.text = "";
      if (delta.text) yield { ...this.#at(turn), type: "notice", text: delta.text };
    }
  }

  #text(kind: TextItem["kind"], request: number): TextItem {
    const id = `${kind}${request}`;
    const item = this.#open.get(id);
    return item && isText(item) ? item : { kind, id, text: "" };
  }

  *#grow(turn: Turn, item: TextItem, text: string): Changes {
    if (!text) return;
    yield* this.#start(turn, item);
    item.text += text;
    yield { ...this.#at(turn), type: "item.grew", item, text };
  }

  /** Deltas can be lost, so what they left out follows as one more. */
  *#finishText(turn: Turn, item: TextItem, whole: string): Changes {
    if (!whole.startsWith(item.text)) item.text = "";
    yield* this.#grow(turn, item, whole.slice(item.text.length));
    yield* this.#close(turn, (open) => open === item);
  }

  *#replied(turn: Turn, request: number, content: Part[]): Changes {
    const reasoning = content.map((part) => (part.type === "reasoning" ? part.text : "")).join("");
    turn.answer = textOf(content);
    yield* this.#finishText(turn, this.#text("reasoning", request), reasoning);
    yield* this.#finishText(turn, this.#text("reply", request), turn.answer);
  }

  *#concluded(turn: Turn, { seq, content = [] }: Event<"turn.ended">): Changes {
    turn.output = content.find((part) => part.type === "json")?.value;
    const rewritten = textOf(content.filter(({ type }) => type === "text"));
    if (!rewritten || rewritten === turn.answer) return;
    turn.answer = rewritten;
    yield* this.#finishText(turn, this.#text("reply", seq), rewritten);
  }

  /** A turn with no model has its call's result for an answer. */
  *#fulfilled(turn: Turn, { data }: Event<"turn.ended">): Changes {
    const result = turn.items.find((item) => item.kind === "call")?.result;
    Object.assign(turn, { answer: textOf(result), output: result?.find((part) => part.type === "json")?.value });
    yield* this.#end(turn, data.status, data.error);
  }

  *#call(turn: Turn, event: Event): Changes {
    if (event.type === "call.requested" && event.data.kind !== "wait" && !event.data.follows) {
      const call = { id: callId(event.seq), tool: event.data.name, input: dataOf(event.content) };
      this.#calls.set(call.id, { kind: "call", ...call, status: "waiting", result: [] });
    }
    if (event.content && ["call.returned", "call.lost", "wait.answered"].includes(event.type)) {
      this.#outcomes.set(event.seq, event.content);
    }
    const item = "call" in event.data ? this.#calls.get(event.data.call) : undefined;
    if (!item) return;
    if (event.type === "call.reviewed" && event.content) item.input = dataOf(event.content);
    if (event.type === "wait.opened" && event.data.kind !== "child") {
      item.preview = textOf(event.content) || undefined;
      yield* this.#start(turn, item);
    } else if (event.type === "call.started" || event.type === "wait.opened") {
      const asked = item.status === "waiting" && this.#open.has(item.id);
      item.status = "running";
      if (asked) yield { ...this.#at(turn), type: "item.allowed", item };
      yield* this.#start(turn, item);
    } else if (event.type === "call.finished") {
      yield* this.#start(turn, item);
      item.status = event.data.status;
      item.result = event.content ?? this.#outcomes.get(event.data.from ?? 0) ?? [];
      this.#calls.delete(item.id);
      yield* this.#close(turn, (open) => open === item);
    }
  }

  *#start(turn: Turn, item: Item): Changes {
    if (this.#open.has(item.id)) return;
    this.#open.set(item.id, item);
    turn.items.push(item);
    yield { ...this.#at(turn), type: "item.started", item };
  }

  *#close(turn: Turn, matches: (item: Item) => boolean): Changes {
    for (const item of [...this.#open.values()].filter(matches)) {
      this.#open.delete(item.id);
      yield { ...this.#at(turn), type: "item.completed", item };
    }
  }

  *#whole(turn: Turn, item: Item): Changes {
    yield* this.#start(turn, item);
    yield* this.#close(turn, (open) => open === item);
  }
}

const isText = (item: Item): item is TextItem => item.kind === "reply" || item.kind === "reasoning";

const goesOn = ({ type }: Event) => /^(model\.|call\.|turn\.ended|run\.failed)/.test(type);
