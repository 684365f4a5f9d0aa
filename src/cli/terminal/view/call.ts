import type { Todo } from "../../../coding/knowledge/todos.ts";
import { textOf } from "../../../core/content.ts";
import { describeAnswer } from "../../../transcript/asking.ts";
import { type CallItem, detailOf, exitCodeOf } from "../../../transcript/items.ts";
import { describeInput, pluralise } from "../../format.ts";
import { excerpt } from "../../output.ts";
import { type Block, clip, diffStyle, folded, hangingIndent, type Page, paragraph, safe } from "./layout.ts";
import { bold, cyan, dim, green, red, struck, yellow } from "./theme.ts";

const OUTPUT_LINES = 5;
const DIFF_LINES = 30;
/** Tools whose results are shown only as a count of lines. */
const READ_TOOLS = ["read", "grep", "glob", "skill", "web_fetch"];
const ENDINGS = {
  denied: "Not allowed",
  cancelled: "Cancelled",
  unknown: "Stopped part-way, so it may have made some changes",
};

/** A call, with the `parts` that its code is made of: steps, waits and subagents. */
export const callBlock =
  (call: CallItem, parts: CallItem[] = []): Block =>
  (page) => {
    const inner = { ...page, width: page.width - 4 };
    const all = [call, ...parts];
    const body = [
      ...all.flatMap(notesOf).flatMap((note) => paragraph(safe(note), inner.width, "", dim)),
      ...parts.flatMap((part) => subagentLines(part, call.endedAt !== undefined, inner)),
      ...(call.endedAt === undefined ? outputLines(all, inner) : resultLines(call, inner)),
    ];
    return ["", ...titleLines(call, page), ...hangingIndent(dim("  └ "), body)];
  };

/** A command that the user ran in their own shell. */
export const shellBlock =
  (command: string, output: string, code: number | string): Block =>
  (page) => {
    const inner = { ...page, width: page.width - 4 };
    const lines = output ? folded(output, inner, { keep: DIFF_LINES, from: "end" }) : [dim("No output")];
    const title = paragraph(bold(`! ${safe(command)}`), page.width, `${code === 0 ? green("✓") : red("✗")} `);
    return [
      "",
      ...title,
      ...hangingIndent(dim("  └ "), [...lines, ...(code === 0 ? [] : [red(`Ended with ${code}`)])]),
    ];
  };

/** The user's answers about the call, and what recovery found. */
function notesOf({ asks, recovery, status }: CallItem): string[] {
  const checked =
    recovery === "checking" && status === "ok"
      ? ["Perdure stopped during this call, and found afterwards that it had finished."]
      : [];
  return [...asks.flatMap((ask) => describeAnswer(ask) ?? []), ...checked];
}

function titleLines(call: CallItem, { width, unfolded }: Page): string[] {
  const { tool: name, input } = call;
  const command = name === "bash" ? Object(input).command : undefined;
  const subject = unfolded && typeof command === "string" ? safe(command) : name === "todo" ? "" : describeInput(input);
  return paragraph(`${bold(excerpt(name))} ${subject}`.trimEnd(), width, `${markOf(call)} `);
}

/** Each state has its own shape, since colour may be off. */
function markOf(call: CallItem): string {
  if (call.status === "waiting") return dim("○");
  if (call.status === "running") return cyan("●");
  if (call.status === "unknown") return yellow("?");
  return call.status === "ok" && !exitCodeOf(call) ? green("✓") : red("✗");
}

function subagentLines({ child }: CallItem, ended: boolean, { width, unfolded }: Page): string[] {
  const calls = child?.items.flatMap((item) => (item.kind === "call" && item.callKind === "tool" ? item : [])) ?? [];
  if (!child || (ended && calls.length === 0)) return [];
  const shown = unfolded ? calls : ended ? [] : calls.slice(-3);
  const titles = shown.map(({ tool, input }) => `  ${excerpt(tool)} ${describeInput(input)}`);
  return [`subagent ${excerpt(child.session)}: ${pluralise(calls.length, "call")}`, ...titles].map((line) =>
    dim(clip(line, width)),
  );
}

/** Keeps only the last state of a line that a program redraws, such as git's progress. */
const latest = (output: string) => output.replace(/^[^\n]*\r(?=[^\r\n])/gm, "");

/** It stays folded while it runs: lines that change above the screen would redraw all of the scrollback. */
function outputLines(calls: CallItem[], page: Page): string[] {
  const output = calls.map(({ output = "" }) => output).join("");
  return output.trim() ? folded(latest(output), { ...page, unfolded: false }, { keep: OUTPUT_LINES, from: "end" }) : [];
}

function resultLines(call: CallItem, page: Page): string[] {
  const { tool: name, input, status, result: content } = call;
  const text = textOf(content).trimEnd();
  const diff = detailOf(call, "diff");
  if (status === "waiting" || status === "running") return [];
  if (status === "error") return paragraph(page.unfolded ? safe(text) : excerpt(text, 300), page.width, "", red);
  if (status !== "ok")
    return folded(`${ENDINGS[status]}.${status === "unknown" ? "\n" : " "}${text}`.trimEnd(), page, {
      keep: OUTPUT_LINES,
    });
  if (name === "todo" && Array.isArray(Object(input).items)) return todoLines(Object(input).items, page.width);
  if (typeof diff === "string") {
    return folded(diff.replace(/^--- .*\n\+\+\+ .*\n/, ""), page, { keep: DIFF_LINES, style: diffStyle });
  }
  if (!text) return [dim(content.some(({ type }) => type === "image") ? "An image" : "No output")];
  if (READ_TOOLS.includes(name) && !page.unfolded) return [dim(pluralise(text.split("\n").length, "line"))];
  if (name !== "bash") return folded(text, page, { keep: OUTPUT_LINES });
  return folded(page.unfolded ? text : latest(text), page, { keep: OUTPUT_LINES, from: "end" });
}

function todoLines(items: Todo[], width: number): string[] {
  return items.flatMap((item) => {
    const text = safe(String(item?.text));
    if (item?.status === "done") return paragraph(text, width, green("✓ "), (line) => dim(struck(line)));
    return item?.status === "in_progress" ? paragraph(text, width, cyan("▸ "), bold) : paragraph(text, width, "○ ");
  });
}
