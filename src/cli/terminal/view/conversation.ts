import { textOf } from "../../../core/content.ts";
import type { Delta, Event } from "../../../core/events.ts";
import type { CallItem, Item, MessageItem, Update } from "../../../transcript/items.ts";
import { Transcript } from "../../../transcript/transcript.ts";
import { pluralise } from "../../format.ts";
import { excerpt } from "../../output.ts";
import { errorBlock, note, reasoning, reply, userMessage, warning } from "./blocks.ts";
import { callBlock } from "./call.ts";
import { type Block, clip } from "./layout.ts";
import { markdown } from "./markdown.ts";
import { bold, dim } from "./theme.ts";

const LIVE_CALLS = 6;
const NOTICES = { info: note, warning, error: errorBlock };
/** These are internal to the runtime, or are shown in the call that they affect. */
const HIDDEN_NOTICES = ["cleared", "overflowed", "signal"];

/** Draws a session's items. Those that are final are printed, and the rest are `live`. */
export class ConversationView {
  /** When the current turn began, or was last resumed. */
  since?: number;
  readonly #transcript = new Transcript();
  readonly #print: (block: Block) => void;
  /** The steps, waits and subagents that a call's block also shows. */
  readonly #parts = new WeakMap<CallItem, CallItem[]>();
  #view = markdown();

  constructor(print: (block: Block) => void) {
    this.#print = print;
  }

  /** The tools of the calls that the session is waiting for. */
  get runningTools(): string[] {
    const calls = [...this.#transcript.calls.values()];
    return calls
      .filter(({ status, parent, background }) => status === "running" && !parent && !background)
      .map(({ tool }) => tool);
  }

  /** What the session is busy with. */
  get activity(): string {
    const { state, calls, streaming, notice } = this.#transcript;
    const left = Math.ceil(((notice?.until ?? 0) - Date.now()) / 1000);
    if (left > 0) return `Asking again in ${left}s ·`;
    if (state.request?.purpose === "compaction") return "Summarising";
    const own = [...calls.values()].filter(({ parent }) => !parent);
    if (own.some(({ background }) => !background)) return "Running";
    if (own.length > 0 && !state.request)
      return `${pluralise(own.length, "task")} in the background. You can keep typing ·`;
    const latest = streaming.findLast(({ text }) => text);
    return !latest ? "Working" : latest.kind === "reasoning" ? "Thinking" : "Writing";
  }

  readonly live: Block = (page) => {
    const { streaming, calls, queued, turn } = this.#transcript;
    const shown = turn?.quiet ? [] : [...calls.values()].filter((call) => this.#ownerOf(call) === call);
    const rest = shown.length > LIVE_CALLS ? [note(`and ${shown.length - LIVE_CALLS} more`)] : [];
    const blocks = [...streaming, ...shown.slice(0, LIVE_CALLS)].flatMap((item) => this.#blocksOf(item));
    const unread = queued
      .filter(({ order }) => !order)
      .map((item) => `  ↳ ${item.queued === "turn" ? "queued" : "steering"}: ${excerpt(messageText(item), 200)}`)
      .map((line) => dim(clip(line, page.width)));
    return [...[...blocks, ...rest].flatMap((block) => block(page)), ...(unread.length > 0 ? ["", ...unread] : [])];
  };

  show(event: Event | Delta): void {
    if (event.type === "epoch.opened") this.since &&= event.time;
    for (const change of this.#transcript.take(event)) this.#draw(change);
  }

  #draw(change: Update): void {
    if (change.type === "turn.started") this.since = change.time;
    if (change.type === "turn.ended") this.since = undefined;
    if (change.type === "notice") this.#print(warning(change.text));
    if (change.turn?.quiet || (change.type !== "item.started" && change.type !== "item.completed")) return;
    const { item } = change;
    if (item.kind === "call") {
      const owner = this.#ownerOf(item);
      const parts = this.#parts.get(owner) ?? [];
      if (owner !== item && !parts.includes(item)) this.#parts.set(owner, [...parts, item]);
      if (item.endedAt === undefined || (owner !== item && item.callKind !== "tool")) return;
    }
    if (change.type !== "item.completed" || item.kind === "input") return;
    for (const block of this.#blocksOf(item)) this.#print(block);
    if (item.kind === "reply") this.#view = markdown();
  }

  /** A tool call has its own block. Any other call is shown in the block of the call that made it. */
  #ownerOf(call: CallItem): CallItem {
    const parent = call.callKind === "tool" ? undefined : this.#transcript.calls.get(call.parent ?? "");
    return parent ? this.#ownerOf(parent) : call;
  }

  #blocksOf(item: Item): Block[] {
    switch (item.kind) {
      case "message":
        return item.order ? [] : [userMessage(messageText(item))];
      case "reasoning":
        return [reasoning(item.text)];
      case "reply": {
        const sources = item.sources?.map(({ url, title }) => (title ? `${title}: ${url}` : url)).join("\n");
        return [reply(item.text, this.#view), ...(sources ? [note(sources)] : [])];
      }
      case "input": {
        const line = `${dim("○")} ${bold(excerpt(item.tool ?? ""))} ${dim(pluralise(item.text.length, "character"))}`;
        return [({ width }) => ["", clip(line, width)]];
      }
      case "call":
        return [callBlock(item, this.#parts.get(item))];
      case "notice":
        if (item.code === "interrupted") return [warning("Interrupted. Say what to do instead.")];
        return HIDDEN_NOTICES.includes(item.code) ? [] : [NOTICES[item.level](item.text)];
      default:
        return [];
    }
  }
}

const messageText = ({ parts }: MessageItem) =>
  [
    textOf(parts),
    ...parts.flatMap((part) => ("data" in part ? [`[${(part.type === "file" && part.name) || part.type}]`] : [])),
  ].join(" ");
