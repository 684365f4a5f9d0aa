// Commands that move between sessions, and leave them.

import { open } from "node:fs/promises";
import { resolve } from "node:path";
import { messageOf, PerdureError } from "../../../core/errors.ts";
import { describeCost, describeUsage, formatNumber } from "../../format.ts";
import { printable } from "../../output.ts";
import { newSessionName } from "../../session-name.ts";
import type { Chat } from "../chat.ts";
import { copyText } from "../clipboard.ts";
import { sessionChoice } from "../startup.ts";
import { definitionList, note } from "../view/blocks.ts";
import { search } from "../view/dialog.ts";
import { refuseWhileRunning, requireSession, type SlashCommand } from "./command.ts";

export const SESSION_COMMANDS: SlashCommand[] = [
  {
    name: "new",
    operands: "[name]",
    description: "Start a new session",
    async run(chat, name) {
      refuseToLeave(chat);
      if (name && (await chat.app.host.session(name).exists())) {
        throw new PerdureError("name-taken", `There is a session named ${name} already. To open it: /resume ${name}`);
      }
      await chat.open(name || newSessionName(chat.workspace), chat.launch);
    },
  },
  {
    name: "clear",
    description: "Clear the screen, and start a new session",
    async run(chat) {
      refuseWhileRunning(chat.connection.running && chat.connection.inTurn);
      const { session, status } = chat.connection;
      chat.screen.clear();
      await chat.open(newSessionName(chat.workspace), chat.launch);
      if (status) chat.screen.print(note(`To go back: /resume ${session.name}`));
    },
  },
  { name: "rename", operands: "<name>", description: "Rename this session", run: rename },
  { name: "resume", operands: "[name]", description: "Switch to another session", run: resume },
  {
    name: "fork",
    operands: "[name]",
    description: "Continue in a copy of this session",
    async run(chat, name) {
      refuseToLeave(chat);
      const copy = name || newSessionName(chat.workspace);
      await requireSession(chat).fork(copy);
      await chat.open(copy, chat.launch);
    },
  },
  {
    name: "open",
    operands: "[port]",
    description: "Let your browser reach a port that a job listens on",
    async run(chat, port) {
      if (!/^\d*$/.test(port)) throw new PerdureError("invalid-port", "Give the port as a number, as in: /open 3000");
      requireSession(chat);
      await chat.connection.write((session) =>
        session.call("job", { action: "open", ...(port && { port: Number(port) }) }),
      );
    },
  },
  { name: "status", description: "Show this session's settings and usage", run: showStatus },
  { name: "cost", description: "Show the tokens and the money that this session has used", run: showCost },
  { name: "copy", description: "Copy the last answer", run: copyAnswer },
  { name: "export", operands: "[file]", description: "Save the whole session as JSON Lines", run: save },
  { name: "quit", description: "Quit. A running turn continues", run: ({ app }) => app.leave() },
];

/** With no daemon, the process works in one session's folder at a time. */
const refuseToLeave = ({ connection, app }: Chat) => refuseWhileRunning(connection.running && !app.daemon);

async function resume(chat: Chat, given: string): Promise<void> {
  const { host } = chat.app;
  refuseToLeave(chat);
  const sessions = given ? [] : (await host.list({ workspace: chat.workspace, worktrees: true, limit: 100 })).sessions;
  const choices = sessions.filter(({ session }) => session !== chat.connection.session.name).map(sessionChoice);
  if (!given && choices.length === 0) return chat.screen.print(note("There is no other session in this workspace."));
  const name = given || (await chat.screen.ask(search({ title: "Resume which session?" }, choices)));
  if (!name) return;
  if (!(await host.session(name).exists())) {
    throw new PerdureError("no-session", `There is no session named ${name}. To choose from a list: /resume`);
  }
  await chat.open(name);
  if (chat.connection.status?.state === "suspended") chat.connection.retry();
}

async function rename(chat: Chat, args: string): Promise<void> {
  const { connection, app, screen } = chat;
  refuseWhileRunning(connection.running && connection.inTurn);
  if (connection.running) await connection.session.result();
  if (!args) throw new PerdureError("invalid-usage", "Give the new name, as in: /rename fix-parser");
  const renamed = app.host.session(args.replace(/\s+/g, "-"));
  if (await renamed.exists()) {
    throw new PerdureError("name-taken", `There is a session named ${renamed.name} already. Choose another name.`);
  }
  if (connection.status) await connection.session.rename(renamed.name);
  connection.close();
  screen.clear();
  await chat.open(renamed.name, chat.launch);
  screen.print(note(`This session is now named ${renamed.name}.`));
}

function showCost({ connection, screen }: Chat): void {
  const usage = connection.status?.usage;
  if (!usage?.inputTokens) return screen.print(note("This session has used nothing yet."));
  const unpriced = 'Unknown, since the model has no price. Set "models.<id>.price" in the settings.';
  screen.print(
    definitionList([
      ["Cost", usage.cost === undefined ? unpriced : describeCost(usage.cost)],
      ["Input", `${formatNumber(usage.inputTokens)} tokens, of which ${formatNumber(usage.cachedTokens)} were cached`],
      ["Output", `${formatNumber(usage.outputTokens)} tokens`],
    ]),
  );
}

async function copyAnswer(chat: Chat): Promise<void> {
  const last = (await requireSession(chat).transcript()).findLast((item) => item.kind === "reply" && item.text.trim());
  if (last?.kind !== "reply") return chat.screen.print(note("There is no answer to copy yet."));
  const copied = await copyText(printable(last.text), chat.screen);
  const asked = "Asked your terminal to copy the last answer. If it did not, install wl-copy or xclip.";
  chat.screen.print(note(copied ? "Copied the last answer." : asked));
}

function showStatus({ connection, opened, workspace, window, windowIsGuess, screen }: Chat): void {
  const { session, status, planning } = connection;
  const facts = {
    Session: `${session.name} (${status?.state ?? "not started"})`,
    Workspace: workspace,
    Model: opened?.model ?? status?.model,
    Sandbox: opened?.sandbox && `${opened.sandbox}${planning ? ", in plan mode" : ""}`,
    Effort: opened?.effort,
    "Added folders": opened?.launch.addDir?.join(", "),
    Steps: status && formatNumber(status.steps),
    Context:
      status?.contextTokens &&
      `${formatNumber(status.contextTokens)}${window ? ` of ${windowIsGuess ? "a guessed " : ""}${formatNumber(window)}` : ""} tokens`,
    Usage: status && describeUsage(status.usage),
  };
  screen.print(
    definitionList(Object.entries(facts).flatMap(([name, value]) => (value ? [[name, value] as const] : []))),
  );
}

async function save(chat: Chat, given: string): Promise<void> {
  const session = requireSession(chat);
  const path = resolve(given || `${session.name}.jsonl`);
  const file = await open(path, "wx", 0o600).catch((error) => {
    throw new PerdureError("invalid-path", `Cannot make the file: ${messageOf(error)}. Name another: /export <file>`);
  });
  try {
    for await (const line of session.export()) await file.appendFile(`${line}\n`);
  } finally {
    await file.close();
  }
  chat.screen.print(note(`Saved as ${path}`));
}
