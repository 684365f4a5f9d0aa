// What a session waits to hear from a person, as dialogs. Each records its answer, and says whether it got one.

import type { Waiting } from "../../core/events.ts";
import { GRANTS } from "../../tools/permission.ts";
import { describeGrant, titleOf } from "../../transcript/asking.ts";
import { excerpt } from "../output.ts";
import { jsonOrWords } from "../prompt.ts";
import { saveSetting, settingsFile } from "../save-setting.ts";
import { acceptEdits, acceptsEdits } from "./accept-edits.ts";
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
  const { id, tool, input, rules = [] } = waiting;
  const { screen, link, signal } = asking;
  const granted = rules.map((rule) => excerpt(revealed(describeGrant(rule)), 120)).join(", ");
  // Neither has a letter, so that the first key of a message cannot grant a rule.
  const lasting: Choice<string>[] = [];
  if (rules.length > 0) lasting.push({ label: "Yes, for this session", hint: `allows ${granted}`, value: "session" });
  // A host is saved in the list of hosts, which holds in a tainted session too.
  const hosts: string[] = tool === "allow_hosts" ? (Object(input).hosts ?? []) : [];
  // An ask rule beats an allow rule, so saving one would change nothing.
  if (rules.length + hosts.length > 0 && !waiting.reason?.includes("The rule ")) {
    lasting.push({ label: "Yes, always", hint: "allows that in every project", value: "always" });
  }
  if ((tool === "edit" || tool === "write") && rules.length > 0 && !acceptsEdits(await link.session.recall(GRANTS))) {
    lasting.push({ label: "Yes, and accept all edits", hint: "in the workspace, for this session", value: "edits" });
  }
  const title = excerpt(revealed(titleOf(waiting).title), 600).replace(/\?$/, () => `${whose(waiting)}?`);
  const question = { title, body: details(waiting), signal };
  const answer = await screen.ask(
    menu({ ...question, escape: escapeOf(asking) }, [
      { label: "Yes, once", key: "y", hint: hosts.length > 0 ? "for one command" : undefined, value: "once" },
      ...lasting,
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
  if (answer === "edits") await acceptEdits(link.session, true);
  const first = await link.session.approve(id, { scope: answer === "once" || answer === "edits" ? "once" : "session" });
  if (first && answer === "always") {
    for (const host of hosts) saveSetting(["sandbox", "network", "allow", -1], host);
    const others = rules.filter((rule) => !hosts.some((host) => rule === `network(${host})`));
    for (const rule of others) saveSetting(["permissions", "allow", -1], rule);
    screen.print(note(`Always allowed: ${granted || hosts.join(", ")}. To take that back, edit ${settingsFile()}`));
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
function details(waiting: Waiting): Block {
  const { kind, tool, preview, reason } = waiting;
  const input = kind === "approval" && titleOf(waiting).isWhole ? undefined : waiting.input;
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
    ...(reason ? ["", ...paragraph(safe(excerpt(reason, 4000)), width, "  ", yellow)] : []),
  ];
}

/** Behind a bar, so that none of it can pass for the dialog's own words. A line that goes on has a broken bar. */
function quoted(text: string, width: number, style: (line: string) => Style = () => plain): string[] {
  return revealed(text.replace(/\n$/, ""))
    .split("\n")
    .flatMap((line) => breakAt(line, width - 4).map((row, index) => dim(index ? "  ┆ " : "  │ ") + style(line)(row)));
}
