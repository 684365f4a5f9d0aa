import type { Todo } from "../../../coding/knowledge/todos.ts";
import { type Part, textOf } from "../../../core/content.ts";
import type { CallStatus } from "../../../core/events.ts";
import { counted, describeInput } from "../../format.ts";
import { excerpt } from "../../output.ts";
import { type Block, clip, diffStyle, folded, hang, type Page, paragraph, safe } from "./layout.ts";
import { bold, cyan, dim, green, red, struck, yellow } from "./theme.ts";

export interface Call {
  name: string;
  input: unknown;
  started?: boolean;
  /** The end of what it has printed so far. */
  output: string;
  /** What recovery or a person made of it. */
  remarks: string[];
  /** The calls of each subagent that it started, by the subagent's session. */
  subagents: Map<string, string[]>;
  outcome?: { status: CallStatus; content: Part[] };
}

const OUTPUT_LINES = 5;
const DIFF_LINES = 30;
/** Tools whose results are for the model, and of which a count tells a person enough. */
const LOOKS = ["read", "grep", "glob", "skill"];
const ENDINGS = { denied: "Not allowed", cancelled: "Cancelled", unknown: "Outcome unknown" };

export const callBlock =
  (call: Call): Block =>
  (page) => {
    const inner = { ...page, width: page.width - 4 };
    const remarks = call.remarks.flatMap((remark) => paragraph(safe(remark), inner.width, "", yellow));
    const body = [...remarks, ...subagentLines(call, inner), ...resultLines(call, inner)];
    return ["", ...titleLines(call, page), ...hang(dim("  └ "), body)];
  };

function titleLines(call: Call, { width, unfolded }: Page): string[] {
  const { name, input } = call;
  const command = name === "bash" ? Object(input).command : undefined;
  const subject = unfolded && typeof command === "string" ? safe(command) : name === "todo" ? "" : describeInput(input);
  return paragraph(`${bold(excerpt(name))} ${subject}`.trimEnd(), width, `${markOf(call)} `);
}

/** Each state has its own shape, since colour may be off. */
function markOf({ outcome, started }: Call): string {
  if (!outcome) return started ? cyan("●") : dim("○");
  if (outcome.status === "unknown") return yellow("?");
  return outcome.status === "ok" && !Object(detailOf(outcome.content, "command")).exitCode ? green("✓") : red("✗");
}

function subagentLines({ subagents, outcome }: Call, { width, unfolded }: Page): string[] {
  return [...subagents.values()].flatMap((calls) => {
    if (outcome && calls.length === 0) return [];
    const shown = unfolded ? calls : outcome ? [] : calls.slice(-3);
    const lines = [`subagent: ${counted(calls.length, "call")}`, ...shown.map((title) => `  ${title}`)];
    return lines.map((line) => dim(clip(line, width)));
  });
}

function resultLines({ name, input, output, outcome }: Call, page: Page): string[] {
  if (!outcome) {
    // It stays folded while it runs: lines that change above the screen would redraw all of the scrollback.
    const latest = output.replace(/[^\n]*\r(?=[^\n])/g, "");
    return output.trim() ? folded(latest, { ...page, unfolded: false }, { keep: OUTPUT_LINES, from: "end" }) : [];
  }
  const { status, content } = outcome;
  const text = textOf(content).trimEnd();
  const diff = detailOf(content, "diff");
  if (status === "error") return paragraph(page.unfolded ? safe(text) : excerpt(text, 300), page.width, "", red);
  if (status !== "ok") return folded(`${ENDINGS[status]}. ${text}`, page, { keep: OUTPUT_LINES });
  if (name === "todo" && Array.isArray(Object(input).items)) return todoLines(Object(input).items, page.width);
  if (typeof diff === "string") {
    return folded(diff.replace(/^--- .*\n\+\+\+ .*\n/, ""), page, { keep: DIFF_LINES, style: diffStyle });
  }
  if (!text) return [dim(content.some(({ type }) => type === "image") ? "An image" : "No output")];
  if (LOOKS.includes(name) && !page.unfolded) return [dim(counted(text.split("\n").length, "line"))];
  return folded(text, page, { keep: OUTPUT_LINES, from: name === "bash" ? "end" : "start" });
}

function detailOf(content: Part[], kind: string): unknown {
  return content.flatMap((part) => (part.type === "detail" && part.kind === kind ? [part.value] : []))[0];
}

function todoLines(items: Todo[], width: number): string[] {
  return items.flatMap((item) => {
    const text = safe(String(item?.text));
    if (item?.status === "done") return paragraph(text, width, green("✓ "), (line) => dim(struck(line)));
    return item?.status === "in_progress" ? paragraph(text, width, cyan("▸ "), bold) : paragraph(text, width, "○ ");
  });
}
