// The dialogs before the first prompt: trust, which session, and a model.

import { hash } from "node:crypto";
import type { Status } from "../../core/result.ts";
import { withoutCredentials } from "../../host/credentials.ts";
import { loadSettings } from "../../settings/load.ts";
import { problemOf } from "../exit.ts";
import { describeAge } from "../format.ts";
import { saveSetting, settingsFile } from "../save-setting.ts";
import { trustIfValid } from "../trust.ts";
import type { Chat, TerminalApp } from "./chat.ts";
import { type ModelChoice, modelChoices, providerMissingKey, storePastedKey } from "./choose-model.ts";
import { note } from "./view/blocks.ts";
import { type Choice, menu } from "./view/dialog.ts";
import { type Block, breakAt, hangingIndent, paragraph, showInvisibles } from "./view/layout.ts";

export function sessionChoice({ session, title, state, updatedAt }: Status): Choice<string> {
  return { label: title ?? session, hint: [session, state, describeAge(updatedAt)].join(" · "), value: session };
}

/** Asks whether a repository's settings may loosen policy: once, until they change. */
export async function askForTrust({ host, screen }: TerminalApp, workspace: string): Promise<void> {
  const { trust } = loadSettings({ workspace });
  if (trust.state === "trusted" || trust.state === "not-needed") return;
  const key = `distrust/${hash("sha256", JSON.stringify([trust.workspace, trust.parts]))}`;
  if (await host.declined(key)) return;

  const parts = Object.entries(trust.parts).map(([name, value]) => showInvisibles(`${name}: ${JSON.stringify(value)}`));
  const body: Block = ({ width }) => [
    ...paragraph("They would loosen your policy, or start programs outside the sandbox:", width, "  "),
    "",
    ...parts.flatMap((part) => hangingIndent("  │ ", breakAt(part, width - 4))),
  ];
  const title = `Trust the ${trust.state === "changed" ? "changed " : ""}settings of ${trust.workspace}?`;
  const trusted = await screen.ask(
    menu({ title, body, escape: "not now" }, [
      { label: "No, ignore them", value: false },
      { label: "Yes, trust them", value: true },
    ]),
  );
  if (trusted === false) await host.decline(key);
  if (trusted) trustIfValid(trust);
}

/** Offers the sessions here that have work left. Returns the one that was chosen. */
export async function offerUnfinished({ host, screen }: TerminalApp, workspace: string): Promise<string | undefined> {
  const unfinished = (await host.list({ workspace, limit: 20 })).sessions
    .filter(({ state }) => state !== "idle")
    .slice(0, 5);
  if (unfinished.length === 0) return undefined;
  const choices = unfinished.map(sessionChoice).map((choice) => ({ ...choice, label: `Resume: ${choice.label}` }));
  const question = { title: "There is unfinished work in this directory.", escape: "new session" };
  return (await screen.ask(menu(question, [...choices, { label: "Start a new session", value: "" }]))) || undefined;
}

/** Opens a session, and if there is no model, helps to choose one first. */
export async function openWithModel(chat: Chat, name: string, workspace: string): Promise<"opened" | "demo" | "left"> {
  const { flags, screen } = chat.app;
  try {
    await chat.open(name, flags);
    return "opened";
  } catch (error) {
    const { code, message } = problemOf(error);
    const provider = providerMissingKey(message);
    if (provider && (await storePastedKey(screen, provider, flags.baseUrl)))
      return openWithModel(chat, name, workspace);
    if (code !== "no-model") throw error;
  }
  let choice: ModelChoice | undefined;
  while (!choice) {
    const demo = { label: "Watch the demo", hint: "needs no key", value: "demo" as const };
    const choices = [...modelChoices(screen, workspace), demo];
    const question = { title: "Welcome to Perdure. Which model should it use?", escape: "quit" };
    const find = await screen.ask(menu<(typeof choices)[number]["value"]>(question, choices));
    if (typeof find !== "function") return find ?? "left";
    choice = await find();
  }
  await chat.open(name, { ...flags, ...choice });
  saveSetting(["model"], choice.model);
  if (choice.baseUrl) saveSetting(["models", choice.model, "baseUrl"], withoutCredentials(choice.baseUrl));
  screen.print(note(`${choice.model} is saved as your model, in ${settingsFile()}`));
  return "opened";
}
