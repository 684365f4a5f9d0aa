// A dialog for each kind of wait. Each records its answer.

import type { Waiting } from "../../core/events.ts";
import type { SessionClient } from "../../daemon/api.ts";
import { GRANTS } from "../../policy/permission.ts";
import { describeGrant, titleOf } from "../../transcript/asking.ts";
import { excerpt } from "../output.ts";
import { jsonOrText } from "../prompt.ts";
import { saveSetting, settingsFile } from "../save-setting.ts";
import { acceptEdits, acceptsEdits } from "./accept-edits.ts";
import type { Screen } from "./screen.ts";
import { note } from "./view/blocks.ts";
import { sideBySide } from "./view/columns.ts";
import { type Choice, field, menu, type Question } from "./view/dialog.ts";
import { type Block, breakAt, diffStyle, paragraph, safe, showInvisibles } from "./view/layout.ts";
import { dim, plain, type Style, yellow } from "./view/theme.ts";

interface QuestionContext {
  screen: Screen;
  session: SessionClient;
  /** Esc leaves the question open, where it would otherwise stop the turn. */
  canWait?: boolean;
  /** Aborts when the wait is over, as when another process has answered it. */
  signal: AbortSignal;
}

type QuestionDialog = (waiting: Waiting, context: QuestionContext) => Promise<void>;

export const QUESTIONS: Partial<Record<Waiting["kind"], QuestionDialog>> = {
  approval: askApproval,
  "unknown-outcome": askOutcome,
  question: askQuestion,
};

const subagentSuffix = ({ child }: Waiting) => (child ? ` (for the subagent ${excerpt(child)})` : "");

async function askApproval(waiting: Waiting, context: QuestionContext): Promise<void> {
  const { id, tool, input, rules = [] } = waiting;
  const { screen, session, signal } = context;
  const granted = rules.map((rule) => excerpt(showInvisibles(describeGrant(rule)), 120)).join(", ");
  // These have no shortcut letter, so that the first key of a message cannot grant a rule.
  const grantChoices: Choice<string>[] = [];
  if (rules.length > 0)
    grantChoices.push({ label: "Yes, for this session", hint: `allows ${granted}`, value: "session" });
  // A host is saved in `sandbox.network.allow`, which applies to a tainted session too.
  const hosts: string[] = tool === "allow_hosts" ? (Object(input).hosts ?? []) : [];
  // An ask rule beats an allow rule, so saving one would change nothing.
  if (rules.length + hosts.length > 0 && !waiting.reason?.includes("The rule ")) {
    grantChoices.push({ label: "Yes, always", hint: "allows that in every project", value: "always" });
  }
  if ((tool === "edit" || tool === "write") && rules.length > 0 && !acceptsEdits(await session.recall(GRANTS))) {
    grantChoices.push({
      label: "Yes, and accept all edits",
      hint: "in the workspace, for this session",
      value: "edits",
    });
  }
  const title = excerpt(showInvisibles(titleOf(waiting).title), 600).replace(
    /\?$/,
    () => `${subagentSuffix(waiting)}?`,
  );
  const question = { title, body: details(waiting), signal };
  const answer = await screen.ask(
    menu({ ...question, escape: escapeOf(context) }, [
      { label: "Yes, once", key: "y", hint: hosts.length > 0 ? "for one command" : undefined, value: "once" },
      ...grantChoices,
      { label: "No, and say why", key: "n", value: "no" },
    ]),
  );
  if (answer === undefined) return stop(context);
  if (answer === "no") {
    const reason = await askForText(question, context, "Why not, or what to do instead (optional)");
    if (reason === undefined) return askApproval(waiting, context);
    await session.deny(id, { reason: reason || undefined });
    return;
  }
  if (answer === "edits") await acceptEdits(session, true);
  const first = await session.approve(id, {
    scope: answer === "once" || answer === "edits" ? "once" : "session",
  });
  if (first && answer === "always") {
    for (const host of hosts) saveSetting(["sandbox", "network", "allow", -1], host);
    const others = rules.filter((rule) => !hosts.some((host) => rule === `network(${host})`));
    for (const rule of others) saveSetting(["permissions", "allow", -1], rule);
    screen.print(note(`Always allowed: ${granted || hosts.join(", ")}. To revoke that, edit ${settingsFile()}`));
  }
}

async function askOutcome(waiting: Waiting, { screen, session, signal }: QuestionContext): Promise<void> {
  const title = `Did ${excerpt(waiting.tool ?? "this call")}${subagentSuffix(waiting)} take effect?`;
  const outcome = await screen.ask(
    menu<"done" | "retry" | "failed">({ title, body: details(waiting), signal, escape: "decide later" }, [
      { label: "Done", hint: "it happened, so continue", value: "done" },
      { label: "Retry", hint: "run it again", value: "retry" },
      { label: "Failed", hint: "it did not happen, so tell the model", value: "failed" },
    ]),
  );
  if (outcome) await session.resolve(waiting.id, { outcome });
}

async function askQuestion(waiting: Waiting, context: QuestionContext): Promise<void> {
  const { question: text, form } = Object(waiting.input);
  const listed = Array.isArray(form) ? form : form?.choices;
  const choices: string[] = Array.isArray(listed) ? listed.map(String) : [];
  const schema = form !== undefined && !listed;
  const compared = Array.isArray(form?.columns) ? sideBySide(form.columns) : undefined;
  const body: Block | undefined = schema ? ({ width }) => quoted(JSON.stringify(form, undefined, 2), width) : compared;
  const question = {
    title: `${text}${subagentSuffix(waiting)}`,
    body,
    signal: context.signal,
    escape: escapeOf(context),
  };
  const offered = [...choices.map((label) => ({ label, value: label })), { label: "Something else", value: "" }];
  const chosen = choices.length > 0 ? await context.screen.ask(menu(question, offered)) : "";
  const answer =
    chosen === "" ? await askForText(question, context, schema ? "Your answer, as JSON" : "Your answer") : chosen;
  if (answer === undefined) return chosen === "" && choices.length > 0 ? askQuestion(waiting, context) : stop(context);
  if (answer === "") return askQuestion(waiting, context);
  await context.session.answer(waiting.id, schema ? jsonOrText(answer) : answer);
}

const askForText = (question: Question, { screen }: QuestionContext, placeholder: string) =>
  screen.ask(field({ ...question, escape: "cancel" }, { placeholder }));

const escapeOf = ({ canWait }: QuestionContext) => (canWait ? "decide later" : "stop the turn");

async function stop({ session, signal, canWait }: QuestionContext): Promise<void> {
  if (!canWait && !signal.aborted) await session.interrupt();
}

/** Everything that the call would do, never folded, and why it needs the user. */
function details(waiting: Waiting): Block {
  const { kind, tool, preview, reason } = waiting;
  const input = kind === "approval" && titleOf(waiting).isWhole ? undefined : waiting.input;
  const { command, ...rest } = Object(input);
  const isCommand = tool === "bash" && typeof command === "string";
  const options = Object.entries(rest).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
  // An edit's diff can replace its input. Any other preview is the tool's own claim, so the input is shown too.
  const isDiff = kind === "approval" && (tool === "edit" || tool === "write") && /^@@ /m.test(preview ?? "");
  return ({ width }) => [
    ...(isCommand ? ["", ...quoted(command, width)] : []),
    ...(isCommand ? options.flatMap((option) => paragraph(showInvisibles(option), width, "  ", dim)) : []),
    ...(isCommand || isDiff || input === undefined ? [] : ["", ...quoted(JSON.stringify(input, undefined, 2), width)]),
    ...(preview && kind === "unknown-outcome" ? ["", "  What is known:"] : preview ? [""] : []),
    ...(preview
      ? quoted(isDiff ? preview.replaceAll("\r\n", "\n") : preview, width, isDiff ? diffStyle : undefined)
      : []),
    ...(reason ? ["", ...paragraph(safe(excerpt(reason, 4000)), width, "  ", yellow)] : []),
  ];
}

/** Quotes text behind a bar, so that it cannot pass for the dialog's own. A wrapped line has a broken bar. */
function quoted(text: string, width: number, style: (line: string) => Style = () => plain): string[] {
  return showInvisibles(text.replace(/\n$/, ""))
    .split("\n")
    .flatMap((line) => breakAt(line, width - 4).map((row, index) => dim(index ? "  ┆ " : "  │ ") + style(line)(row)));
}
