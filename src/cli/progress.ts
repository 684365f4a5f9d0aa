import { dataOf, textOf } from "../core/content.ts";
import type { Delta, Event } from "../core/events.ts";
import { UNDO_SUBAGENT } from "../core/tool-names.ts";
import { type CallItem, callName, detailOf, exitCodeOf, type Item, type Update } from "../transcript/items.ts";
import { Transcript } from "../transcript/transcript.ts";
import { Countdown } from "./countdown.ts";
import { describeInput, pluralise } from "./format.ts";
import { excerpt, inform, paint, printable } from "./output.ts";

/** A call shows this many lines of output as they come, and after that a sample, to show that it is alive. */
const LIVE_LINES = 8;
const SAMPLE_EVERY = 2000;
const DIFF_LINES = 24;

/** Their steps only create and merge copies, so they are hidden. Their results tell the outcome. */
const DELEGATING = ["task", "attempts"];
/** Notices that the final summary repeats. */
const ENDINGS = ["failed", "limit", "interrupted"];
const RECOVERY = {
  checking: paint("yellow", "stopped part-way: checking how far it got"),
  "not-done": "it had not happened",
  lost: paint("yellow", "stopped before it gave a result"),
};

/** How much of a call has been shown. */
interface CallDisplay {
  item: CallItem;
  label: string;
  /** It is part of how another call works, so it is shown only if it fails. */
  quiet?: boolean;
  /** Output that has no line end yet. */
  partial: string;
  lines: number;
  /** The latest line, if it was not shown. */
  unshown?: string;
  shownAt: number;
}

/** Prints a session's live progress to standard error. */
export class ProgressPrinter {
  /** The text of the latest reply, as far as it was shown. */
  streamed = "";
  readonly #transcript = new Transcript();
  /** By the subagent's label, if any, and the call's id. */
  readonly #calls = new Map<string, CallDisplay>();
  readonly #subagents: string[] = [];
  /** The call whose title stands above the latest lines. */
  #current?: CallDisplay;
  readonly #countdown = new Countdown();
  #lineOpen = false;
  #silent = false;

  /** Reads an earlier event without printing it, so that calls which are still open have their titles. */
  preload(event: Event | Delta): void {
    this.#silent = true;
    this.show(event);
    this.#silent = false;
    this.#current = undefined;
  }

  show(event: Event | Delta): void {
    this.#countdown.stop();
    for (const change of this.#transcript.take(event)) this.#draw(change, "");
  }

  /** Ends the line that streamed text left open. */
  end(): void {
    this.#countdown.stop();
    if (this.#lineOpen) inform();
    this.#lineOpen = false;
  }

  #draw(change: Update, label: string): void {
    if (change.type === "child") {
      if (!this.#subagents.includes(change.session)) this.#subagents.push(change.session);
      this.#draw(change.change, `subagent ${this.#subagents.indexOf(change.session) + 1}: `);
    } else if ("item" in change && change.item.kind === "call") this.#drawCall(change, change.item, label);
    else if (change.type === "notice" && !this.#silent) this.#notice(label + change.text, change.until);
    // Several subagents may talk at once, so only their calls and notices are shown.
    else if (label || this.#silent) return;
    else if (change.type === "item.started") this.#started(change.item);
    else if (change.type === "item.grew" && change.item.kind === "reply") {
      // An answer that was not streamed is printed only to standard output.
      const isRepeat = this.streamed && change.text === change.item.text;
      if (!change.item.final && !isRepeat) this.#text(change.text);
    } else if (change.type === "reset" || change.type === "item.completed") this.end();
    if (change.type === "reset") this.streamed = "";
  }

  #notice(text: string, until?: number): void {
    this.#line(paint("yellow", printable(text)));
    if (until) this.#countdown.start(until);
  }

  #started(item: Item): void {
    if (item.kind === "reasoning") this.#line(paint("dim", "Thinking"));
    if (item.kind === "step") this.streamed = "";
    if (item.kind === "step" && item.purpose === "compaction") this.#line(paint("dim", "Summarising the conversation"));
    if (item.kind !== "notice" || ENDINGS.includes(item.code) || item.code === "rewritten") return;
    this.#line(paint(item.level === "info" ? "dim" : "yellow", printable(item.text)));
  }

  #drawCall(change: Update, item: CallItem, label: string): void {
    const { id, callKind, tool, recovery } = item;
    const parent = this.#calls.get(label + item.parent);
    // A step with its workflow's name is shown under the workflow's title.
    const owner = callKind === "step" && parent?.item.tool === tool ? parent : undefined;
    const isInner = callKind === "step" && (parent?.quiet || DELEGATING.includes(parent?.item.tool ?? ""));
    const quiet = callKind === "spawn" || tool === UNDO_SUBAGENT || isInner;
    const call = owner ?? this.#calls.get(label + id) ?? { item, label, quiet, partial: "", lines: 0, shownAt: 0 };
    this.#calls.set(label + id, call);
    if (change.type === "item.grew") this.#output(call, change.text);
    else if (change.type === "item.completed" && item.endedAt !== undefined) {
      this.#calls.delete(label + id);
      if (!owner) this.#finish(call);
    } else if (change.type === "item.updated" && change.news !== "asked" && change.news !== "answered") {
      if (recovery || !(call.quiet || callKind === "wait")) this.#printUnder(call, recovery && RECOVERY[recovery]);
    }
  }

  #text(text: string): void {
    process.stderr.write(printable(text));
    this.streamed += text;
    this.#lineOpen = !text.endsWith("\n");
    this.#current = undefined;
  }

  #output(call: CallDisplay, text: string): void {
    const lines = (call.partial + text).split("\n");
    call.partial = (lines.pop() ?? "").slice(0, 1000);
    for (const line of lines.filter((line) => line.trim())) {
      call.unshown = line;
      call.lines++;
      if (call.lines <= LIVE_LINES || Date.now() - call.shownAt >= SAMPLE_EVERY) this.#showLatest(call);
    }
  }

  #showLatest(call: CallDisplay): void {
    if (call.unshown === undefined) return;
    const lineNumber = call.lines > LIVE_LINES + 1 ? `(line ${call.lines}) ` : "";
    this.#printUnder(call, paint("dim", lineNumber + excerpt(call.unshown, 160)));
    call.unshown = undefined;
    call.shownAt = Date.now();
  }

  #finish(call: CallDisplay): void {
    const { status, result, parent } = call.item;
    this.#output(call, "\n");
    this.#showLatest(call);
    const lines = textOf(result).trim().split("\n");
    const diff = diffOf(call.item);
    const exitCode = exitCodeOf(call.item);
    // A nested call's structured result is for code, and of no use to a reader.
    const isData = parent && typeof dataOf(result) === "object";
    if (status !== "ok") {
      const cause = excerpt((call.lines ? lines.at(-1) : lines[0]) ?? "", 200);
      this.#printUnder(call, paint("red", cause ? `${status}: ${cause}` : status));
    } else if (exitCode) this.#printUnder(call, paint("red", `exit code ${exitCode}`));
    else if (diff) for (const line of diff) this.#printUnder(call, line);
    else if (call.lines === 0 && !call.quiet && !isData) {
      const summary = lines.length > 1 ? pluralise(lines.length, "line") : excerpt(lines[0] ?? "") || "done";
      this.#printUnder(call, paint("dim", summary));
    }
  }

  /** Calls overlap, so a title is repeated whenever another's lines came between. */
  #printUnder(call: CallDisplay, line?: string): void {
    if (this.#current !== call) this.#line(`${paint("cyan", "›")} ${call.label}${titleOf(call.item)}`);
    if (line) this.#line(`    ${line}`);
    this.#current = call;
  }

  #line(line: string): void {
    this.end();
    this.#current = undefined;
    if (!this.#silent) inform(line);
  }
}

function titleOf(item: CallItem): string {
  return `${paint("bold", excerpt(callName(item)))} ${describeInput(item.input)}`.trimEnd();
}

function diffOf(item: CallItem): string[] | undefined {
  const diff = detailOf(item, "diff");
  if (typeof diff !== "string") return undefined;
  const changes = diff.slice(diff.indexOf("@@")).match(/^[+-].*/gm) ?? [];
  const shown = changes
    .slice(0, DIFF_LINES)
    .map((line) => paint(line[0] === "+" ? "green" : "red", printable(line.slice(0, 160))));
  const rest = changes.length - shown.length;
  return rest > 0 ? [...shown, paint("dim", `and ${pluralise(rest, "more line")}`)] : shown;
}
