// Commands that move between sessions, and leave them.

import { open } from "node:fs/promises";
import { resolve } from "node:path";
import { messageOf, PerdureError } from "../../../core/errors.ts";
import { describeUsage, grouped } from "../../format.ts";
import { printable } from "../../output.ts";
import type { Chat } from "../chat.ts";
import { copyText } from "../clipboard.ts";
import { freshName, sessionChoice } from "../opening.ts";
import { glossary, note } from "../view/blocks.ts";
import { search } from "../view/dialog.ts";
import { refuseWhileRunning, type SlashCommand, started } from "./command.ts";

export const SESSION_COMMANDS: SlashCommand[] = [
  {
    name: "new",
    operands: "[name]",
    description: "Start a new session",
    async run(chat, name) {
      refuseToLeave(chat);
      if (name && (await chat.place.host.session(name).exists())) {
        throw new PerdureError("name-taken", `There is a session named ${name} already. To open it: /resume ${name}`);
      }
      await chat.open(name || freshName(chat.workspace), chat.launch);
    },
  },
  {
    name: "clear",
    description: "Clear the screen, and start a new session",
    async run(chat) {
      refuseWhileRunning(chat.link.running && chat.link.inTurn);
      const { session, status } = chat.link;
      chat.screen.clear();
      await chat.open(freshName(chat.workspace), chat.launch);
      if (status) chat.screen.print(note(`To go back: /resume ${session.name}`));
    },
  },
  { name: "rename", operands: "<name>", description: "Give this session another name", run: rename },
  { name: "resume", operands: "[name]", description: "Go on with another session", run: resume },
  {
    name: "fork",
    operands: "[name]",
    description: "Go on in a copy of this session",
    async run(chat, name) {
      refuseToLeave(chat);
      const copy = name || freshName(chat.workspace);
      await started(chat).fork(copy);
      await chat.open(copy, chat.launch);
    },
  },
  {
    name: "open",
    operands: "[port]",
    description: "Let your browser reach a port that a job listens on",
    async run(chat, port) {
      if (!/^\d*$/.test(port)) throw new PerdureError("invalid-port", "Give the port as a number, as in: /open 3000");
      started(chat);
      await chat.link.write((session) => session.call("job", { action: "open", ...(port && { port: Number(port) }) }));
    },
  },
  { name: "status", description: "Show this session's settings and usage", run: showStatus },
  { name: "cost", description: "Show the tokens and the money that this session has used", run: showCost },
  { name: "copy", description: "Copy the last answer", run: copyAnswer },
  { name: "export", operands: "[file]", description: "Save the whole session as JSON Lines", run: save },
  { name: "quit", description: "Leave. A running turn goes on", run: ({ place }) => place.leave() },
];

/** With no daemon, the process works in one session's folder at a time. */
const refuseToLeave = ({ link, place }: Chat) => refuseWhileRunning(link.running && !place.daemon);

async function resume(chat: Chat, given: string): Promise<void> {
  const { host } = chat.place;
  refuseToLeave(chat);
  const sessions = given ? [] : (await host.list({ workspace: chat.workspace, worktrees: true, limit: 100 })).sessions;
  const choices = sessions.filter(({ session }) => session !== chat.link.session.name).map(sessionChoice);
  if (!given && choices.length === 0) return chat.screen.print(note("There is no other session in this workspace."));
  const name = given || (await chat.screen.ask(search({ title: "Go on with which session?" }, choices)));
  if (!name) return;
  if (!(await host.session(name).exists())) {
    throw new PerdureError("no-session", `There is no session named ${name}. To choose from a list: /resume`);
  }
  await chat.open(name);
  if (chat.link.status?.state === "suspended") chat.link.retry();
}

async function rename(chat: Chat, words: string): Promise<void> {
  const { link, place, screen } = chat;
  refuseWhileRunning(link.running && link.inTurn);
  if (link.running) await link.session.result();
  if (!words) throw new PerdureError("invalid-usage", "Give the new name, as in: /rename fix-parser");
  const renamed = place.host.session(words.replace(/\s+/g, "-"));
  if (await renamed.exists()) {
    throw new PerdureError("name-taken", `There is a session named ${renamed.name} already. Choose another name.`);
  }
  if (link.status) await link.session.rename(renamed.name);
  link.close();
  screen.clear();
  await chat.open(renamed.name, chat.launch);
  screen.print(note(`This session is now named ${renamed.name}.`));
}

function showCost({ link, screen }: Chat): void {
  const usage = link.status?.usage;
  if (!usage?.inputTokens) return screen.print(note("This session has used nothing yet."));
  const unpriced = 'Unknown, since the model has no price. Set "models.<id>.price" in the settings.';
  screen.print(
    glossary([
      ["Cost", usage.cost === undefined ? unpriced : `$${usage.cost.toFixed(usage.cost < 1 ? 4 : 2)}`],
      ["Input", `${grouped(usage.inputTokens)} tokens, of which ${grouped(usage.cachedTokens)} were cached`],
      ["Output", `${grouped(usage.outputTokens)} tokens`],
    ]),
  );
}

async function copyAnswer(chat: Chat): Promise<void> {
  const last = (await started(chat).transcript()).findLast((item) => item.kind === "reply" && item.text.trim());
  if (last?.kind !== "reply") return chat.screen.print(note("There is no answer to copy yet."));
  const copied = await copyText(printable(last.text), chat.screen);
  const asked = "Asked your terminal to copy the last answer. If it did not, install wl-copy or xclip.";
  chat.screen.print(note(copied ? "Copied the last answer." : asked));
}

function showStatus({ link, opened, workspace, window, windowIsGuess, screen }: Chat): void {
  const { session, status, planning } = link;
  const facts = {
    Session: `${session.name} (${status?.state ?? "not started"})`,
    Workspace: workspace,
    Model: opened?.model ?? status?.model,
    Sandbox: opened?.sandbox && `${opened.sandbox}${planning ? ", in plan mode" : ""}`,
    Effort: opened?.effort,
    "Added folders": opened?.launch.addDir?.join(", "),
    Steps: status && grouped(status.steps),
    Context:
      status &&
      `${grouped(status.contextTokens)}${window ? ` of ${windowIsGuess ? "a guessed " : ""}${grouped(window)}` : ""} tokens`,
    Usage: status && describeUsage(status.usage),
  };
  screen.print(glossary(Object.entries(facts).flatMap(([name, value]) => (value ? [[name, value] as const] : []))));
}

async function save(chat: Chat, given: string): Promise<void> {
  const session = started(chat);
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
