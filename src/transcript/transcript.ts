import { isContextPart, type Part, sourcesOf, textOf } from "../core/content.ts";
import type { Delta, Event } from "../core/events.ts";
import { apply } from "../core/fold.ts";
import { initialState } from "../core/state.ts";
import { Calls } from "./calls.ts";
import type { CallItem, Item, MessageItem, NoticeItem, StepItem, TextItem, TranscriptTurn, Update } from "./items.ts";
import { CRASH, noticeOf, REWRITTEN } from "./notices.ts";

type Updates = Iterable<Update>;

/** How many characters of a running call's output are kept. */
const OUTPUT_KEPT = 16_000;

/**
 * Turns a session's events and deltas into changes to its items. It may start anywhere in a log, and then leaves out
 * what began before. It keeps the latest turn and nothing older.
 */
export class Transcript {
  readonly state = initialState();
  turn?: TranscriptTurn;
  /** A transient notice, until the model responds again. `until` is when the request is retried. */
  notice?: { text: string; until?: number };
  /** Messages that the model has not read yet, by `seq`. */
  readonly #unread = new Map<number, MessageItem>();
  readonly #calls = new Calls();
  readonly #children = new WeakMap<CallItem, Transcript>();
  /** The pieces of an answer that were logged with no text, and so have no item. */
  readonly #silent = new Set<number>();
  /** Items that have started, and are not completed. */
  readonly #open = new Map<string, Item>();
  /** The latest step, and how many calls it has asked for so far. */
  #step?: { item: StepItem; calls: number };
  /** A turn may have begun before the first event. */
  #midway?: boolean;
  #justForked = false;

  /** An error ended the turn for its client, though the log keeps it open. The next message should join it. */
  get stalled(): boolean {
    return this.state.turn !== undefined && this.turn?.status === "failed";
  }

  /** The messages that the model has not read yet. */
  get queued(): MessageItem[] {
    return [...this.#unread.values()];
  }

  /** The calls with no outcome. One starts as an item once it runs, asks or ends, when its input is final. */
  get calls(): ReadonlyMap<string, CallItem> {
    return this.#calls.open;
  }

  /** What the model is writing. */
  get streaming(): TextItem[] {
    return [...this.#open.values()].filter(isText);
  }

  *take(event: Event | Delta): Updates {
    if (/^(text|reasoning|input|model\.|turn\.|run\.|epoch\.)/.test("kind" in event ? event.kind : event.type)) {
      this.notice = undefined;
    }
    if (event.type === "delta") return yield* this.#delta(event);
    if (event.seq <= this.state.seq) return;
    this.#midway ??= event.seq > 1;
    if (event.type === "turn.started") this.#midway = false;
    if (this.#midway && isPartOfTurn(event)) {
      this.#midway = false;
      apply(this.state, { type: "turn.started", seq: event.seq, time: event.time, data: {} });
      yield* this.#begin(event);
    }
    const { turn: open } = this.state;
    if (event.type === "epoch.opened" && this.#crashed()) {
      yield* this.#discardReply();
      yield* this.#notice(event, CRASH);
    }
    if (this.stalled && continuesTurn(event)) yield* this.#begin(event, this.turn);
    apply(this.state, event);
    this.#justForked = event.type === "session.forked";
    yield* this.#call(event);

    const { seq, content = [] } = event;
    switch (event.type) {
      case "message.received":
      case "order.received": {
        const order = event.type === "order.received" ? { tool: event.data.tool, quiet: event.data.quiet } : undefined;
        const queued = order || Object(event.data).queue ? "turn" : "step";
        const { id: sentAs, by } = event.data;
        const parts = content.filter((part) => !isContextPart(part));
        this.#unread.set(seq, { kind: "message", id: `m${seq}`, sentAs, by, parts, order, queued });
        return;
      }
      case "message.screened":
        if (event.data.blocked) yield* this.#read([event.data.message]);
        break;
      case "note.added":
        return yield* this.#addComplete({
          kind: "note",
          id: `n${seq}`,
          topic: event.data.topic,
          text: textOf(content),
        });
      case "turn.started":
        return yield* this.#begin(event);
      case "model.requested":
        yield* this.#discardReply();
        yield* this.#close(({ kind }) => kind === "step");
        yield* this.#read(event.data.admits ?? []);
        this.#step = { item: { kind: "step", id: `s${seq}`, request: seq, purpose: event.data.purpose }, calls: 0 };
        return yield* this.#start(this.#step.item);
      case "model.replied":
        if (this.#step) this.#step.item.usage = event.data.usage;
        if (this.#step?.item.purpose === "compaction") yield* this.#close(({ kind }) => kind === "step");
        else yield* this.#replied(this.#step?.item.request ?? seq, event);
        yield { ...this.#at(), type: "usage", total: this.state.usage, last: event.data.usage };
        break;
      case "record":
        return yield { ...this.#at(), type: "record", ...event.data };
      case "turn.ended":
        yield* this.#finishAnswer(event, open?.order !== undefined);
        return yield* this.#end(event, event.data.status, event.data.error);
      case "run.failed":
        yield* this.#discardReply();
        return yield* this.#end(event, "failed", event.data);
      case "session.forked":
        this.#unread.clear();
        if (!this.state.turn) return yield* this.#end(event, "interrupted");
        yield* this.#abandon();
        this.#calls.clear();
    }
    yield* this.#notice(event);
  }

  #at() {
    return { turn: this.turn?.status === "running" ? this.turn : undefined, time: this.state.time };
  }

  /** A process releases a session only when its turn has ended, waits or has failed. In any other case it was stopped. */
  #crashed(): boolean {
    const { turn, request, calls, failure, epoch } = this.state;
    if (this.#justForked) return false;
    const phases = Object.values(calls).map(({ phase }) => phase);
    if (request || phases.includes("running")) return true;
    // Of a log's tail it is not known what waits.
    return turn !== undefined && epoch > 0 && !phases.includes("waiting") && failure?.epoch !== epoch;
  }

  /** Work that continues after an error is the same turn, unless a new message restarted it. */
  *#begin({ seq, time }: Event, failed?: TranscriptTurn): Updates {
    const { turn: open, pending, steps } = this.state;
    const order = failed ? undefined : open?.order;
    const first = order ?? pending.find(({ kind, mode }) => kind === "message" && mode === "join")?.seq;
    const message = this.#unread.get(first ?? 0);
    const fresh = { id: message?.sentAs ?? `t${seq}`, items: [], startedAt: time, steps, answer: "" };
    const turn: TranscriptTurn = { ...(failed && !first ? failed : fresh), status: "running", error: undefined };
    this.turn = Object.assign(turn, { endedAt: undefined, quiet: message?.order?.quiet });
    yield { type: "turn.started", turn, time };
    // What an interrupt left unread goes to the model first.
    const held = order ? [] : pending.filter(({ mode, seq }) => mode === "held" && seq < (first ?? 0));
    yield* this.#read([...held.map(({ seq }) => seq), first ?? 0]);
  }

  *#end(event: Event, status: TranscriptTurn["status"], error?: TranscriptTurn["error"]): Updates {
    yield* this.#abandon();
    yield* this.#notice(event);
    if (!this.state.turn) this.#calls.clear();
    const { turn, time } = this.#at();
    if (!turn) return;
    Object.assign(turn, { status, error, endedAt: time, steps: this.state.steps });
    yield { type: "turn.ended", turn, time };
  }

  /** Completes all open items. After an error a call may still continue, so a copy of it ends as unknown. */
  *#abandon(): Updates {
    const items = this.turn?.items ?? [];
    for (const item of this.#open.values()) {
      if (item.kind !== "call") continue;
      const over = !this.state.turn || !this.state.calls[item.id];
      const ended = Object.assign(over ? item : { ...item }, { status: "unknown" } as const);
      if (over) item.endedAt = this.state.time;
      items[items.lastIndexOf(item)] = ended;
      this.#open.set(item.id, ended);
    }
    yield* this.#close(() => true);
  }

  /** Discards a reply that will never be complete. */
  *#discardReply(): Updates {
    for (const item of this.streaming) item.text = "";
    yield* this.#close(isText);
  }

  *#notice(event: Event, notice: Omit<NoticeItem, "kind" | "id"> | undefined = noticeOf(event)): Updates {
    if (notice) yield* this.#addComplete({ kind: "notice", id: `${notice.code}${event.seq}`, ...notice });
  }

  *#read(messages: number[]): Updates {
    for (const seq of messages) {
      const item = this.#unread.get(seq);
      this.#unread.delete(seq);
      if (item) yield* this.#addComplete(Object.assign(item, { queued: undefined }));
    }
  }

  *#delta(delta: Delta): Updates {
    const { request } = this.state;
    switch (delta.kind) {
      case "text":
      case "reasoning":
        if (request?.purpose !== "step") return;
        return yield* this.#grow(this.#text(delta.kind === "text" ? "reply" : "reasoning", request.seq), delta.text);
      case "input": {
        if (request?.purpose !== "step") return;
        const item = Object.assign(this.#text("input", `${request.seq}.${delta.index}`), { tool: delta.tool });
        yield* this.#start(item);
        return yield* this.#grow(item, delta.text);
      }
      case "output": {
        const item = this.calls.get(delta.call);
        if (!item || !delta.text) return;
        yield* this.#start(item);
        item.output = ((item.output ?? "") + delta.text).slice(-OUTPUT_KEPT);
        return yield { ...this.#at(), type: "item.grew", item, text: delta.text };
      }
      case "child":
        return yield* this.#child(delta);
      case "reset":
        for (const item of this.streaming) item.text = "";
        yield* this.#close(({ kind }) => kind === "input");
        yield { ...this.#at(), type: "reset" };
    }
    const { type: _, kind: __, ...notice } = delta;
    if (!delta.text) return;
    this.notice = notice;
    yield { ...this.#at(), type: "notice", ...notice };
  }

  /** A subagent has a transcript of its own, whose items its call holds. It may be a subagent's subagent. */
  *#child(delta: Delta & { kind: "child" }): Updates {
    for (const item of this.calls.values()) {
      if (!item.child) continue;
      const transcript = this.#children.get(item) ?? new Transcript();
      this.#children.set(item, transcript);
      const { session, items } = item.child;
      for (const change of transcript.take(session === delta.session ? delta.event : delta)) {
        collect(items, change);
        yield { ...this.#at(), type: "child", session, change };
      }
    }
  }

  #text(kind: TextItem["kind"], place: number | string): TextItem {
    const id = `${kind}${place}`;
    const item = this.#open.get(id);
    return item && isText(item) ? item : { kind, id, text: "" };
  }

  *#grow(item: TextItem, text: string): Updates {
    if (!text) return;
    yield* this.#start(item);
    item.text += text;
    yield { ...this.#at(), type: "item.grew", item, text };
  }

  /** Deltas can be lost, so what they left out follows as one more. */
  *#finishText(item: TextItem, whole: string): Updates {
    if (!whole.startsWith(item.text)) item.text = "";
    yield* this.#grow(item, whole.slice(item.text.length));
    yield* this.#close((open) => open === item);
  }

  *#replied(request: number, { seq, data, content = [] }: Event<"model.replied">): Updates {
    const { calls, paused, cut, interrupted, refused } = data;
    const parts: Part[] = refused ? [] : content;
    const reasoning = parts.flatMap((part) => (part.type === "reasoning" ? part.text : [])).join("");
    const final = !(calls || paused || cut || interrupted) || undefined;
    const reply = Object.assign(this.#text("reply", request), { final, interrupted, sources: sourcesOf(parts) });
    yield* this.#finishText(this.#text("reasoning", request), reasoning);
    yield* this.#finishText(reply, textOf(parts));
    yield* this.#close(isText);
    if (this.turn) this.turn.answer = reply.text;
    if (!reply.text && (cut || paused)) this.#silent.add(seq);
  }

  *#finishAnswer(event: Event<"turn.ended">, ordered: boolean): Updates {
    const { turn } = this.#at();
    if (!turn) return;
    // A turn with no model has its call's result for an answer.
    const content = (ordered ? turn.items.find((item) => item.kind === "call")?.result : event.content) ?? [];
    turn.output = content.find((part) => part.type === "json")?.value;
    if (ordered) return void Object.assign(turn, { answer: textOf(content) });
    const replies = turn.items.flatMap((item) => (item.kind === "reply" ? item : []));
    const said = replies.slice(-1 - (event.data.earlier?.filter((seq) => !this.#silent.has(seq)).length ?? 0));
    if (event.data.earlier) turn.answer = said.map(({ text }) => text).join("");
    const rewritten = textOf(content.filter(({ type }) => type === "text"));
    if (!rewritten || rewritten === turn.answer) return;
    for (const reply of said) Object.assign(reply, { final: undefined, replaced: true });
    turn.answer = rewritten;
    yield* this.#notice(event, REWRITTEN);
    yield* this.#finishText({ ...this.#text("reply", event.seq), final: true }, rewritten);
  }

  *#call(event: Event): Updates {
    if (event.type === "call.requested") {
      const { parent, follows, order } = event.data;
      const step = parent || follows || order ? undefined : this.#step;
      this.#calls.request(event, step && `input${step.item.request}.${step.calls++}`);
    }
    const [item, news] = this.#calls.take(event) ?? [];
    if (!item || !news) return;
    yield* this.#start(item);
    if (news === "finished") yield* this.#close((open) => open === item);
    else yield { ...this.#at(), type: "item.updated", item, news };
  }

  *#start(item: Item): Updates {
    if (this.#open.has(item.id)) return;
    this.#open.set(item.id, item);
    const at = this.#at();
    item.turn = at.turn?.id;
    at.turn?.items.push(item);
    yield { ...at, type: "item.started", item };
  }

  /** A step completes last, so that it encloses its items. */
  *#close(matches: (item: Item) => boolean): Updates {
    const last = (item: Item) => Number(item.kind === "step");
    for (const item of [...this.#open.values()].filter(matches).sort((one, other) => last(one) - last(other))) {
      this.#open.delete(item.id);
      yield { ...this.#at(), type: "item.completed", item };
    }
  }

  *#addComplete(item: Item): Updates {
    yield* this.#start(item);
    yield* this.#close((open) => open === item);
  }
}

/** Keeps a list of all items up to date. What was only a draft leaves it again. */
export function collect(items: Item[], change: Update): void {
  if (change.type !== "item.started" && change.type !== "item.completed") return;
  const { item } = change;
  // A call starts again after an error.
  if (change.type === "item.started" && !(item.kind === "call" && items.includes(item))) items.push(item);
  if (change.type === "item.completed" && isText(item) && (item.kind === "input" || !item.text)) {
    items.splice(items.lastIndexOf(item), 1);
  }
}

/** The items of a part of a log, with those that have yet to start at the end. */
export async function itemsOf(events: AsyncIterable<Event>): Promise<Item[]> {
  const transcript = new Transcript();
  const items: Item[] = [];
  for await (const event of events) for (const change of transcript.take(event)) collect(items, change);
  return JSON.parse(JSON.stringify([...new Set([...items, ...transcript.calls.values(), ...transcript.queued])]));
}

const isText = (item: Item): item is TextItem => ["reply", "reasoning", "input"].includes(item.kind);

const continuesTurn = ({ type }: Event) => /^(model\.|call\.|turn\.ended|run\.failed)/.test(type);

/** Only a summary is made outside of a turn. */
const isPartOfTurn = ({ type, data }: Event) =>
  /^(call\.|wait\.|turn\.ended)/.test(type) || ("purpose" in data && data.purpose === "step") || "size" in data;
