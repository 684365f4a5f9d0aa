// What a session waits to hear from a person, as dialogs. Each records its answer, and says whether it got one.

import type { Waiting } from "../../core/events.ts";
import { excerpt } from "../output.ts";
import { jsonOrWords } from "../prompt.ts";
import { saveSetting, settingsFile } from "../save-setting.ts";
import type { Link } from "./link.ts";
import type { Screen } from "./screen.ts";
import { note } from "./view/blocks.ts";
import { sideBySide } from "./view/columns.ts";
import { type Choice, field, menu, type Question } from "./view/dialog.ts";
import { type Block, breakAt, diffStyle, paragraph, revealed, safe } from "./view/layout.ts";
import { dim, plain, type Style, yellow } from "./view/theme.ts";

interface Asking {
  screen: Screen;
  link: Pick<Link, "session">;
  /** Esc leaves the question open, where it would otherwise stop the turn. */
  canWait?: boolean;
  /** Aborts when the wait is over, as when another process has answered it. */
  signal: AbortSignal;
}

type Ask = (waiting: Waiting, asking: Asking) => Promise<boolean>;

export const QUESTIONS: Partial<Record<Waiting["kind"], Ask>> = {
  approval: askApproval,
  "unknown-outcome": askOutcome,
  question: askQuestion,
};

const whose = ({ child }: Waiting) => (child ? ` (for the subagent ${excerpt(child)})` : "");

async function askApproval(waiting: Waiting, asking: Asking): Promise<boolean> {
  const { id, tool = "this call", rules = [] } = waiting;
  const { screen, link, signal } = asking;
  const granted = rules.map((rule) => excerpt(revealed(rule), 80)).join(", ");
  // Neither has a letter, so that the first key of a message cannot grant a rule.
  const lasting: Choice<string>[] = [{ label: "Yes, for this session", hint: `allows ${granted}`, value: "session" }];
  // An ask rule beats an allow rule, so saving one would change nothing.
  if (!waiting.reason?.includes("The rule ")) {
    lasting.push({ label: "Yes, always", hint: "allows that in every project", value: "always" });
  }
  const question = { title: `Allow ${excerpt(tool)}${whose(waiting)}?`, body: details(waiting), signal };
  const answer = await screen.ask(
    menu({ ...question, escape: escapeOf(asking) }, [
      { label: "Yes, once", key: "y", value: "once" },
      ...(rules.length > 0 ? lasting : []),
      { label: "No, and say why", key: "n", value: "no" },
    ]),
  );
  if (answer === undefined) return stop(asking);
  if (answer === "no") {
    const reason = await words(question, asking, "Why not, or what to do instead (optional)");
    if (reason === undefined) return askApproval(waiting, asking);
    await link.session.deny(id, { reason: reason || undefined });
    return true;
  }
  const first = await link.session.approve(id, { scope: answer === "once" ? "once" : "session" });
  if (first && answer === "always") {
    for (const rule of rules) saveSetting(["permissions", "allow", -1], rule);
    screen.print(note(`Always allowed: ${granted}. To take that back, edit ${settingsFile()}`));
  }
  return true;
}

async function askOutcome(waiting: Waiting, { screen, link, signal }: Asking): Promise<boolean> {
  const title = `Did ${excerpt(waiting.tool ?? "this call")}${whose(waiting)} take effect?`;
  const outcome = await screen.ask(
    menu<"done" | "retry" | "failed">({ title, body: details(waiting), signal, escape: "decide later" }, [
      { label: "Done", hint: "it happened, so go on", value: "done" },
      { label: "Retry", hint: "run it again", value: "retry" },
      { label: "Failed", hint: "it did not happen, so tell the model", value: "failed" },
    ]),
  );
  if (outcome) await link.session.resolve(waiting.id, { outcome });
  return outcome !== undefined;
}

async function askQuestion(waiting: Waiting, asking: Asking): Promise<boolean> {
  const { question: text, form } = Object(waiting.input);
  const choices: string[] = Array.isArray(form?.choices) ? form.choices.map(String) : [];
  const schema = form !== undefined && !form?.choices;
  const compared = Array.isArray(form?.columns) ? sideBySide(form.columns) : undefined;
  const body: Block | undefined = schema ? ({ width }) => quoted(JSON.stringify(form, undefined, 2), width) : compared;
  const question = { title: `${text}${whose(waiting)}`, body, signal: asking.signal, escape: escapeOf(asking) };
  const offered = [...choices.map((label) => ({ label, value: label })), { label: "Something else", value: "" }];
  const chosen = choices.length > 0 ? await asking.screen.ask(menu(question, offered)) : "";
  const answer =
    chosen === "" ? await words(question, asking, schema ? "Your answer, as JSON" : "Your answer") : chosen;
  if (answer === undefined) return chosen === "" && choices.length > 0 ? askQuestion(waiting, asking) : stop(asking);
  if (answer === "") return askQuestion(waiting, asking);
  await asking.link.session.answer(waiting.id, schema ? jsonOrWords(answer) : answer);
  return true;
}

const words = (question: Question, { screen }: Asking, placeholder: string) =>
  screen.ask(field({ ...question, escape: "cancel" }, { placeholder }));

const escapeOf = ({ canWait }: Asking) => (canWait ? "decide later" : "stop the turn");

async function stop({ link, signal, canWait }: Asking): Promise<boolean> {
  if (canWait) return false;
  if (!signal.aborted) await link.session.interrupt();
  return !signal.aborted;
}

/** All that the call would do, never folded, and why a person is asked. */
function details({ kind, tool, input, preview, reason }: Waiting): Block {
  const { command, ...rest } = Object(input);
  const isCommand = tool === "bash" && typeof command === "string";
  const options = Object.entries(rest).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
  // An edit's diff says all that its input does. Any other preview is only a tool's account of itself.
  const isDiff = kind === "approval" && (tool === "edit" || tool === "write") && /^@@ /m.test(preview ?? "");
  return ({ width }) => [
    ...(isCommand ? ["", ...quoted(command, width)] : []),
    ...(isCommand ? options.flatMap((option) => paragraph(revealed(option), width, "  ", dim)) : []),
    ...(isCommand || isDiff || input === undefined ? [] : ["", ...quoted(JSON.stringify(input, undefined, 2), width)]),
    ...(preview && kind === "unknown-outcome" ? ["", "  What is known:"] : preview ? [""] : []),
    ...(preview
      ? quoted(isDiff ? preview.replaceAll("\r\n", "\n") : preview, width, isDiff ? diffStyle : undefined)
      : []),
    ...(reason ? ["", ...paragraph(safe(excerpt(reason, 1000)), width, "  ", yellow)] : []),
  ];
}

/** Behind a bar, so that none of it can pass for the dialog's own words. A line that goes on has a broken bar. */
function quoted(text: string, width: number, style: (line: string) => Style = () => plain): string[] {
  return revealed(text.replace(/\n$/, ""))
    .split("\n")
    .flatMap((line) => breakAt(line, width - 4).map((row, index) => dim(index ? "  ┆ " : "  │ ") + style(line)(row)));
}
