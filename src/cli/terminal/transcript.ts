import { dataOf, type Part, textOf } from "../../core/content.ts";
import { callId, type Delta, type Event, waitId } from "../../core/events.ts";
import { describeInput } from "../format.ts";
import { excerpt } from "../output.ts";
import { fault, note, reply, said, thought, warning } from "./view/blocks.ts";
import { type Call, callBlock } from "./view/call.ts";
import { type Block, clip } from "./view/layout.ts";
import { markdown } from "./view/markdown.ts";
import { dim } from "./view/theme.ts";

const LIVE_OUTPUT = 16_000;
const LIVE_CALLS = 6;
const ANSWERS = {
  done: "A person said that it was done.",
  retry: "A person asked to run it again.",
  failed: "A person said that it failed.",
};

/** Turns a session's events into blocks. Those that are final are printed, and the rest are `live`. */
export class Transcript {
  /** When the open turn began, or was last taken up. */
  since?: number;
  readonly #print: (block: Block) => void;
  readonly #calls = new Map<string, Call>();
  /** For a nested call that has no block of its own, the call that shows it. */
  readonly #owners = new Map<string, Call>();
  readonly #unknowns = new Map<string, Call>();
  /** Messages that the model has not been given yet. */
  readonly #unread = new Map<number, { text: string; queued?: boolean }>();
  /** Calls that a person asked for, until they begin. */
  readonly #orders = new Map<number | undefined, Event<"order.received">>();
  #quiet = false;
  #compacting = false;
  #stream = emptyStream();

  constructor(print: (block: Block) => void) {
    this.#print = print;
  }

  /** What the session is busy with, in a word. */
  get activity(): string {
    if (this.#compacting) return "Summarising";
    if (this.#calls.size > 0) return "Running";
    return this.#stream.text ? "Writing" : this.#stream.reasoning ? "Thinking" : "Working";
  }

  /** The sessions of the subagents that are at work, each with the list that shows its calls. */
  get subagents(): [string, string[]][] {
    return [...this.#calls.values()].flatMap(({ subagents }) => [...subagents]);
  }

  readonly live: Block = (page) => {
    const { reasoning, text, view } = this.#stream;
    const calls = [...this.#calls.values()];
    const rest = calls.length > LIVE_CALLS ? [note(`and ${calls.length - LIVE_CALLS} more`)] : [];
    const blocks = [thought(reasoning), reply(text, view), ...calls.slice(0, LIVE_CALLS).map(callBlock), ...rest];
    const unread = [...this.#unread.values()].map(({ text, queued }) =>
      dim(clip(`  ↳ ${queued ? "queued" : "steering"}: ${excerpt(text, 200)}`, page.width)),
    );
    return [...blocks.flatMap((block) => block(page)), ...(unread.length > 0 ? ["", ...unread] : [])];
  };

  show(event: Event | Delta): void {
    switch (event.type) {
      case "delta":
        return this.#delta(event);
      case "message.received":
        this.#unread.set(event.seq, { text: wordsOf(event.content), queued: event.data.queue });
        return this.since === undefined ? this.#read([...this.#unread.keys()]) : undefined;
      case "message.screened":
        if (!event.data.blocked) return;
        this.#read([event.data.message]);
        return this.#print(warning(`The message was blocked. ${textOf(event.content)}`));
      case "order.received":
        return void this.#orders.set(event.seq, event);
      case "epoch.opened":
        this.since &&= event.time;
        return;
      case "session.forked":
        this.#calls.clear();
        this.#unread.clear();
        this.since = undefined;
        return this.#print(note(`Forked from ${event.data.session}.`));
      case "turn.started":
        this.since = event.time;
        this.#quiet = this.#orders.get(event.data.order)?.data.quiet === true;
        return;
      case "model.requested":
        this.since ??= event.data.purpose === "step" ? event.time : undefined;
        this.#compacting = event.data.purpose === "compaction";
        this.#stream = emptyStream();
        return this.#read(event.data.admits ?? []);
      case "model.replied":
        return this.#replied(event);
      case "context.replaced":
        this.#compacting = false;
        if (event.data.cause === "compacted") this.#print(note("The older conversation was replaced with a summary."));
        if (event.data.cause === "rewound") this.#print(note("The conversation was taken to another point."));
        return;
      case "run.failed":
        this.#stream = emptyStream();
        return this.#print(fault(event.data.message));
      case "turn.ended":
        return this.#ended(event);
      default:
        return this.#callEvent(event);
    }
  }

  #callEvent(event: Event): void {
    if (event.type === "call.requested") return this.#requested(event);
    if (event.type === "wait.answered") {
      const call = this.#unknowns.get(event.data.wait);
      if (this.#unknowns.delete(event.data.wait)) call?.remarks.push(Object(ANSWERS)[event.data.answer]);
    }
    if (!("call" in event.data)) return;
    const id = event.data.call;
    const call = this.#calls.get(id) ?? this.#owners.get(id);
    if (!call) return;
    if (event.type === "call.started") call.started = true;
    if (event.type === "call.started" && event.data.checking)
      call.remarks.push("It was cut off, so its effect was checked.");
    if (event.type === "wait.opened" && event.data.kind === "child") call.subagents.set(event.data.name ?? "", []);
    if (event.type === "wait.opened" && event.data.kind === "unknown-outcome")
      this.#unknowns.set(waitId(event.seq), call);
    if (event.type !== "call.finished") return;
    this.#owners.delete(id);
    const outcome = { status: event.data.status, content: event.content ?? [] };
    if (this.#calls.delete(id)) this.#print(callBlock({ ...call, output: "", outcome }));
  }

  #requested({ seq, data, content }: Event<"call.requested">): void {
    const input = dataOf(this.#orders.get(data.order)?.content ?? content);
    this.#orders.delete(data.order);
    if (this.#quiet) return;
    const owner = this.#calls.get(data.parent ?? "") ?? this.#owners.get(data.parent ?? "");
    if (owner && data.kind !== "tool") return void this.#owners.set(callId(seq), owner);
    const call = { name: data.name, input, output: "", remarks: [], subagents: new Map() };
    this.#calls.set(callId(seq), call);
  }

  #delta(delta: Delta): void {
    if (delta.kind === "output") {
      const call = this.#calls.get(delta.call) ?? this.#owners.get(delta.call);
      if (call) call.output = (call.output + delta.text).slice(-LIVE_OUTPUT);
    } else if (delta.kind === "text" || delta.kind === "reasoning") this.#stream[delta.kind] += delta.text;
    else {
      if (delta.kind === "reset") this.#stream = emptyStream();
      if (delta.text) this.#print(warning(delta.text));
    }
  }

  #read(seqs: number[]): void {
    for (const seq of seqs) {
      const message = this.#unread.get(seq);
      if (message) this.#print(said(message.text));
      this.#unread.delete(seq);
    }
  }

  #replied({ data, content = [] }: Event<"model.replied">): void {
    this.#stream = emptyStream();
    if (this.#compacting) return;
    this.#print(thought(content.flatMap((part) => (part.type === "reasoning" ? [part.text] : [])).join("\n\n")));
    this.#print(reply(textOf(content)));
    if (data.cut) this.#print(warning("The reply was cut short by the model's limit on output."));
  }

  #ended({ data: { status, error }, content = [] }: Event<"turn.ended">): void {
    this.#print(reply(this.#stream.text));
    const rewritten = textOf(content.filter(({ type }) => type === "text"));
    if (rewritten) for (const block of [note("A guardrail rewrote the answer:"), reply(rewritten)]) this.#print(block);
    this.#stream = emptyStream();
    this.since = undefined;
    this.#compacting = false;
    if (this.#quiet) return;
    if (error) this.#print((status === "failed" ? fault : warning)(error.message));
    else if (status === "interrupted") this.#print(warning("Interrupted. Say what to do instead."));
  }
}

/** How a subagent's call is listed. */
export const titleOf = ({ data, content }: Event<"call.requested">) =>
  `${excerpt(data.name)} ${describeInput(dataOf(content))}`;

const emptyStream = () => ({ text: "", reasoning: "", view: markdown() });

const wordsOf = (content: Part[] = []) =>
  [textOf(content), ...content.flatMap(({ type }) => (type === "image" ? ["[image]"] : []))].join(" ");
