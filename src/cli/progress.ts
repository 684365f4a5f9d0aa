import { dataOf, type Part, textOf } from "../core/content.ts";
import { callId, type Delta, type Event } from "../core/events.ts";
import { undoSubagent } from "../runtime/compensation.ts";
import { counted, describeInput } from "./format.ts";
import { excerpt, inform, paint, printable } from "./output.ts";

/** A call shows this many lines of output as they come, and after that a sample, to show that it lives. */
const LIVE_LINES = 8;
const SAMPLE_EVERY = 2000;
const DIFF_LINES = 24;

interface Call {
  name?: string;
  title: string;
  /** It is part of how another call works, so it is shown only if it fails. */
  quiet?: boolean;
  /** Code made it, so a result that is not words is of no use to a reader. */
  nested?: boolean;
  /** Output that has no line end yet. */
  partial: string;
  lines: number;
  /** The latest line, if it was not shown. */
  unshown?: string;
  shownAt: number;
}

/** Tells on standard error what a session is doing, as it happens. */
export class Progress {
  /** The text of the latest reply, as far as it was shown. */
  streamed = "";
  readonly #calls = new Map<string, Call>();
  /** Steps that bear their workflow's name are its own work, and are shown under its title. */
  readonly #owners = new Map<string, string>();
  /** The call whose title stands above the latest lines. A session and its subagents write to the same stream. */
  static #current?: Call;
  #lineOpen = false;
  #thinking = false;

  readonly #label: string;

  constructor(label = "") {
    this.#label = label;
  }

  show(event: Event | Delta): void {
    switch (event.type) {
      case "delta":
        return this.#delta(event);
      case "model.requested":
        this.streamed = "";
        this.#thinking = false;
        if (event.data.purpose === "compaction") this.#line(paint("dim", "Summarising the conversation"));
        return;
      case "model.replied":
        if (event.data.calls && !this.streamed) this.#text(textOf(event.content));
        return this.end();
      case "model.overflowed":
        return this.#line(paint("dim", "The prompt did not fit the model's window"));
      case "context.replaced":
        if (event.data.cause === "cleared") return this.#line(paint("dim", "Trimming the prompt to fit the window"));
        return this.#line(paint("dim", `The context was ${event.data.cause}`));
      case "call.requested":
        return this.#request(event);
      case "call.started":
        if (this.#calls.get(event.data.call)?.quiet) return;
        this.#under(event.data.call, event.data.checking && paint("yellow", "checking whether it happened"));
        return;
      case "call.reset":
        return this.#under(event.data.call, "it had not happened");
      case "call.lost":
        return this.#under(event.data.call, paint("yellow", `ended with no outcome (${event.data.cause})`));
      case "call.finished":
        return this.#finish(event);
    }
  }

  /** Ends the line that streamed text left open. */
  end(): void {
    if (this.#lineOpen) inform();
    this.#lineOpen = false;
  }

  #request({ seq, data: { kind, name, parent = "" }, content }: Event<"call.requested">): void {
    if (kind === "step" && this.#calls.get(parent)?.name === name) return void this.#owners.set(callId(seq), parent);
    // The undoing of a tool's call is named by that call's id.
    const action = kind === "undo" ? `take back ${/^c\d+$/.test(name) ? "a call" : name}` : name;
    const title = `${paint("bold", excerpt(action))} ${describeInput(dataOf(content))}`.trimEnd();
    const quiet = kind === "spawn" || name === undoSubagent.name || (kind === "step" && this.#calls.get(parent)?.quiet);
    this.#calls.set(callId(seq), { name, title, quiet, nested: parent !== "", partial: "", lines: 0, shownAt: 0 });
  }

  #delta(delta: Delta): void {
    switch (delta.kind) {
      case "text":
        return this.#text(delta.text);
      case "output":
        return this.#output(this.#owners.get(delta.call) ?? delta.call, delta.text);
      case "reasoning":
        if (!this.#thinking) this.#line(paint("dim", "Thinking"));
        this.#thinking = true;
        return;
      case "reset":
        this.streamed = "";
        return delta.text ? this.#line(paint("yellow", printable(delta.text))) : this.end();
      case "notice":
        return this.#line(paint("yellow", printable(delta.text)));
    }
  }

  #text(text: string): void {
    if (!text) return;
    process.stderr.write(printable(text));
    this.streamed += text;
    this.#lineOpen = !text.endsWith("\n");
    Progress.#current = undefined;
  }

  #output(id: string, text: string): void {
    const call = this.#call(id);
    const lines = (call.partial + text).split("\n");
    call.partial = (lines.pop() ?? "").slice(0, 1000);
    for (const line of lines.filter((line) => line.trim())) {
      call.unshown = line;
      call.lines++;
      if (call.lines <= LIVE_LINES || Date.now() - call.shownAt >= SAMPLE_EVERY) this.#showLatest(id, call);
    }
  }

  #showLatest(id: string, call: Call): void {
    if (call.unshown === undefined) return;
    const place = call.lines > LIVE_LINES + 1 ? `(line ${call.lines}) ` : "";
    this.#under(id, paint("dim", place + excerpt(call.unshown, 160)));
    call.unshown = undefined;
    call.shownAt = Date.now();
  }

  #finish({ data: { call: id, status }, content = [] }: Event<"call.finished">): void {
    if (this.#owners.delete(id)) return;
    const call = this.#call(id);
    this.#output(id, "\n");
    this.#showLatest(id, call);
    const lines = textOf(content).trim().split("\n");
    const diff = diffOf(content);
    const isData = call.nested && typeof dataOf(content) === "object";
    if (status !== "ok") {
      const cause = excerpt((call.lines ? lines.at(-1) : lines[0]) ?? "", 200);
      this.#under(id, paint("red", cause ? `${status}: ${cause}` : status));
    } else if (diff) for (const line of diff) this.#under(id, line);
    else if (call.lines === 0 && !call.quiet && !isData) {
      const summary = lines.length > 1 ? counted(lines.length, "line") : excerpt(lines[0] ?? "") || "done";
      this.#under(id, paint("dim", summary));
    }
    this.#calls.delete(id);
  }

  #call(id: string): Call {
    const call = this.#calls.get(id) ?? { title: `call ${id}`, partial: "", lines: 0, shownAt: 0 };
    this.#calls.set(id, call);
    return call;
  }

  /** Calls overlap, so a title is repeated whenever another's lines came between. */
  #under(given: string, line?: string): void {
    const call = this.#call(this.#owners.get(given) ?? given);
    if (Progress.#current !== call) this.#line(`${paint("cyan", "›")} ${this.#label}${call.title}`);
    if (line) this.#line(`    ${line}`);
    Progress.#current = call;
  }

  #line(line: string): void {
    this.end();
    Progress.#current = undefined;
    inform(line);
  }
}

function diffOf(content: Part[]): string[] | undefined {
  const part = content.find((part) => part.type === "detail" && part.kind === "diff");
  if (part?.type !== "detail" || typeof part.value !== "string") return undefined;
  const changes = part.value.slice(part.value.indexOf("@@")).match(/^[+-].*/gm) ?? [];
  const shown = changes
    .slice(0, DIFF_LINES)
    .map((line) => paint(line[0] === "+" ? "green" : "red", printable(line.slice(0, 160))));
  const rest = changes.length - shown.length;
  return rest > 0 ? [...shown, paint("dim", `and ${counted(rest, "more line")}`)] : shown;
}
