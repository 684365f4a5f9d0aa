// Commands that move between sessions, and leave them.

import { open } from "node:fs/promises";
import { resolve } from "node:path";
import { messageOf, PerdureError } from "../../../core/errors.ts";
import { describeUsage, grouped } from "../../format.ts";
import type { Chat, Leaving } from "../chat.ts";
import { freshName, sessionChoice } from "../opening.ts";
import { glossary, note } from "../view/blocks.ts";
import { menu, search } from "../view/dialog.ts";
import { refuseWhileRunning, type SlashCommand, started } from "./command.ts";

export const SESSION_COMMANDS: SlashCommand[] = [
  {
    name: "new",
    operands: "[name]",
    description: "Start a new session",
    async run(chat, name) {
      refuseWhileRunning(chat.link.driving);
      if (name && (await chat.place.runtime.store.find(chat.link.session.tenant, { name: name.normalize() }))) {
        throw new PerdureError("name-taken", `There is a session named ${name} already. To open it: /resume ${name}`);
      }
      await chat.open(name || freshName(chat.workspace), chat.launch);
    },
  },
  { name: "resume", operands: "[name]", description: "Go on with another session", run: resume },
  {
    name: "fork",
    operands: "[name]",
    description: "Go on in a copy of this session",
    async run(chat, name) {
      refuseWhileRunning(chat.link.driving);
      const copy = await started(chat).fork(name || freshName(chat.workspace));
      await chat.open(copy.name, chat.launch);
    },
  },
  { name: "status", description: "Show this session's settings and usage", run: showStatus },
  { name: "export", operands: "[file]", description: "Save the whole session as JSON Lines", run: save },
  {
    name: "detach",
    description: "Leave, and let the turn go on in the background",
    run: ({ place }) => place.leave("background"),
  },
  { name: "quit", description: "Leave. Nothing is lost", run: quit },
];

export async function quit({ link, screen, place }: Chat): Promise<void> {
  if (!link.driving || link.conversation.since === undefined) return place.leave("pause");
  const how = await screen.ask(
    menu<Leaving>({ title: "A turn is running. What should become of it?" }, [
      { label: "Go on in the background", key: "b", value: "background" },
      { label: "Pause", key: "p", hint: "until the session is opened again", value: "pause" },
    ]),
  );
  if (how) place.leave(how);
}

async function resume(chat: Chat, given: string): Promise<void> {
  const { runtime } = chat.place;
  refuseWhileRunning(chat.link.driving);
  const sessions = given ? [] : await runtime.list({ workspace: chat.workspace });
  const choices = sessions.filter(({ session }) => session !== chat.link.session.name).map(sessionChoice);
  if (!given && choices.length === 0) return chat.screen.print(note("There is no other session in this workspace."));
  const name = given || (await chat.screen.ask(search({ title: "Go on with which session?" }, choices)));
  if (!name) return;
  await runtime.attach(name).status();
  await chat.open(name);
  if (chat.link.status?.state === "suspended") chat.link.carryOn();
}

function showStatus({ link, launched, workspace, sandbox, window, windowIsGuess, screen }: Chat): void {
  const { session, status, planning } = link;
  const facts = {
    Session: `${session.name} (${status?.state ?? "not started"})`,
    Workspace: workspace,
    Model: launched?.model ?? status?.model,
    Sandbox: sandbox && `${sandbox}${planning ? ", in plan mode" : ""}`,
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
