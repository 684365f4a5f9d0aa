// Finds reasoning and tool calls inside a reply's text. This runs above `Model`, so it applies to every back end.

import type { Prompt, Setup } from "../../context/prompt.ts";
import { textOf } from "../../core/content.ts";
import type { Delta } from "../../core/events.ts";
import { toolNamed } from "../apis/names.ts";
import type { Reply } from "../model.ts";
import { partsOf } from "../parts.ts";
import { BARE_OPENER, CALL_OPENERS, callsInMarkup } from "./call-markup.ts";
import { openedThinking, splitThinking, THINK_OPENERS } from "./think-tags.ts";

/** Moves reasoning out of think tags, and calls out of a text that is only their markup. */
export function readReply(reply: Reply, prompt: Prompt): Reply {
  const read = withoutThinkTags(reply);
  const { setup } = prompt;
  const text = textOf(read.parts).trim();
  if (read.calls.length || read.cut || !setup.tools.length || (setup.options.output && text.startsWith("{")))
    return read;
  const calls = callsInMarkup(text, (name) => setup.tools.some((tool) => tool.name === toolNamed(setup, name)));
  if (!calls || isQuoted(text, prompt)) return read;
  return {
    ...read,
    parts: read.parts.filter(({ type }) => type !== "text"),
    calls: calls.map((call) => ({ ...call, name: toolNamed(setup, call.name) })),
  };
}

function withoutThinkTags(reply: Reply): Reply {
  const at = reply.parts.findIndex(({ type }) => type === "text");
  const part = reply.parts[at];
  const split = part?.type === "text" && splitThinking(part.text, reply.cut || reply.calls.length > 0);
  if (!split) return reply;
  const parts = (["reasoning", "text"] as const)
    .filter((type) => split[type])
    .map((type) => ({ type, text: split[type] }));
  return { ...reply, parts: reply.parts.toSpliced(at, 1, ...parts) };
}

const compact = (text: string) => text.replace(/\s/g, "");

/** The model is repeating a file, a page or a message. A `read` puts a number before each line. */
function isQuoted(text: string, { messages }: Prompt): boolean {
  const lines = text.split("\n").map(compact);
  return messages.some((message) => {
    const shown = message.role === "assistant" ? "" : compact(textOf(partsOf(message)));
    return lines.every((line) => shown.includes(line));
  });
}

/** Reclassifies a reply's deltas as they stream, and buffers text that may turn out to be a tool call. */
export class ReplyStream {
  /** The text that has been passed on. */
  shown = "";
  readonly #publish: (delta: Delta) => void;
  readonly #callOpeners: string[];
  #phase: "start" | "after-thinking" | "text" | "markup" | { close: string } = "start";
  #buffer = "";

  constructor({ tools, options }: Setup, publish: (delta: Delta) => void) {
    this.#callOpeners = tools.length ? [...CALL_OPENERS, ...(options.output ? [] : [BARE_OPENER])] : [];
    this.#publish = publish;
  }

  take(delta: Delta): void {
    if (delta.kind === "reset") {
      this.#phase = "start";
      this.shown = this.#buffer = "";
    }
    if (delta.kind !== "text") return this.#publish(delta);
    this.#buffer += delta.text;
    this.#advance();
  }

  /** Emits any of the finished reply's text that was buffered. */
  end({ parts }: Reply): void {
    if (this.#buffer && !this.shown) this.#emit("text", textOf(parts));
  }

  #advance(): void {
    const phase = this.#phase;
    if (phase === "markup") return;
    if (phase === "text") return this.#emit("text", this.#buffer);
    if (typeof phase === "object") {
      const end = this.#buffer.indexOf(phase.close);
      if (end < 0) return this.#emit("reasoning", this.#buffer.slice(0, -phase.close.length));
      this.#emit("reasoning", this.#buffer.slice(0, end));
      this.#buffer = this.#buffer.slice(phase.close.length);
      this.#phase = "after-thinking";
      return this.#advance();
    }
    if (phase === "after-thinking") this.#buffer = this.#buffer.trimStart();
    const opened = phase === "start" ? openedThinking(this.#buffer) : undefined;
    const start = compact(this.#buffer.trimStart().slice(0, 64));
    if (opened) [this.#phase, this.#buffer] = [{ close: opened.close }, opened.rest];
    else if (this.#callOpeners.some((opener) => start.startsWith(opener))) this.#phase = "markup";
    else if ([...THINK_OPENERS, ...this.#callOpeners].some((opener) => opener.startsWith(start))) return;
    else this.#phase = "text";
    this.#advance();
  }

  #emit(kind: "text" | "reasoning", text: string): void {
    this.#buffer = this.#buffer.slice(text.length);
    if (kind === "text") this.shown += text;
    if (text) this.#publish({ type: "delta", kind, text });
  }
}
