// What a model's text really holds. It is read above `Model`, so that every back end gets it.

import type { Prompt, Setup } from "../../context/prompt.ts";
import { textOf } from "../../core/content.ts";
import type { Delta } from "../../core/events.ts";
import type { Reply } from "../model.ts";
import { partsOf } from "../parts.ts";
import { toolNamed } from "../wires/names.ts";
import { BARE_OPENER, CALL_OPENERS, callsInMarkup } from "./call-markup.ts";
import { openedThinking, splitThinking, THINK_OPENERS } from "./think-tags.ts";

/** Moves reasoning out of think tags, and calls out of a text that is only their markup. */
export function readReply(reply: Reply, prompt: Prompt): Reply {
  const read = withoutThinkTags(reply);
  const { setup } = prompt;
  const said = textOf(read.parts).trim();
  if (read.calls.length || read.cut || !setup.tools.length || (setup.options.output && said.startsWith("{")))
    return read;
  const calls = callsInMarkup(said, (name) => setup.tools.some((tool) => tool.name === toolNamed(setup, name)));
  if (!calls || isQuoted(said, prompt)) return read;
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
function isQuoted(said: string, { messages }: Prompt): boolean {
  const lines = said.split("\n").map(compact);
  return messages.some((message) => {
    const shown = message.role === "assistant" ? "" : compact(textOf(partsOf(message)));
    return lines.every((line) => shown.includes(line));
  });
}

/** Gives a reply's deltas their right kind as they come, and holds back text that may turn out to be a call. */
export class ReplyStream {
  /** The text that has been passed on. */
  shown = "";
  readonly #publish: (delta: Delta) => void;
  readonly #callOpeners: string[];
  #phase: "start" | "after-thinking" | "text" | "markup" | { close: string } = "start";
  #held = "";

  constructor({ tools, options }: Setup, publish: (delta: Delta) => void) {
    this.#callOpeners = tools.length ? [...CALL_OPENERS, ...(options.output ? [] : [BARE_OPENER])] : [];
    this.#publish = publish;
  }

  take(delta: Delta): void {
    if (delta.kind === "reset") {
      this.#phase = "start";
      this.shown = this.#held = "";
    }
    if (delta.kind !== "text") return this.#publish(delta);
    this.#held += delta.text;
    this.#advance();
  }

  /** Passes on whatever of the finished reply's text was held back. */
  end({ parts }: Reply): void {
    if (this.#held && !this.shown) this.#pass("text", textOf(parts));
  }

  #advance(): void {
    const phase = this.#phase;
    if (phase === "markup") return;
    if (phase === "text") return this.#pass("text", this.#held);
    if (typeof phase === "object") {
      const end = this.#held.indexOf(phase.close);
      if (end < 0) return this.#pass("reasoning", this.#held.slice(0, -phase.close.length));
      this.#pass("reasoning", this.#held.slice(0, end));
      this.#held = this.#held.slice(phase.close.length);
      this.#phase = "after-thinking";
      return this.#advance();
    }
    if (phase === "after-thinking") this.#held = this.#held.trimStart();
    const opened = phase === "start" ? openedThinking(this.#held) : undefined;
    const start = compact(this.#held.trimStart().slice(0, 64));
    if (opened) [this.#phase, this.#held] = [{ close: opened.close }, opened.rest];
    else if (this.#callOpeners.some((opener) => start.startsWith(opener))) this.#phase = "markup";
    else if ([...THINK_OPENERS, ...this.#callOpeners].some((opener) => opener.startsWith(start))) return;
    else this.#phase = "text";
    this.#advance();
  }

  #pass(kind: "text" | "reasoning", text: string): void {
    this.#held = this.#held.slice(text.length);
    if (kind === "text") this.shown += text;
    if (text) this.#publish({ type: "delta", kind, text });
  }
}
