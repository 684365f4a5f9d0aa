import { spawnSync } from "node:child_process";
import { PerdureError } from "../../core/errors.ts";
import { MAIN } from "../../daemon/address.ts";
import { type Client, withClient } from "../client.ts";
import type { LaunchFlags } from "../flags.ts";
import { inform } from "../output.ts";
import { newSessionName } from "../session-name.ts";
import { latestSession } from "../sessions.ts";
import { storeLocation } from "../with-store.ts";
import { Chat, type TerminalApp } from "./chat.ts";
import { Controls } from "./controls.ts";
import { detach, watchForQuit } from "./quit.ts";
import { Screen } from "./screen.ts";
import { askForTrust, offerUnfinished, openWithModel } from "./startup.ts";
import { warning } from "./view/blocks.ts";

export interface ChatFlags extends LaunchFlags {
  session?: string;
  continue?: boolean;
  image?: string[];
  /** The session must exist. */
  attach?: boolean;
}

/** Runs the terminal interface until the user leaves. */
export function runChat(flags: ChatFlags, prompt?: string): Promise<void> {
  const warnings: string[] = [];
  const run = async (client: Client) => {
    const screen = new Screen();
    const { leave, left } = watchForQuit(screen, client);
    const chat = new Chat({ ...client, store: storeLocation(flags), screen, flags, leave });
    const session = async () => ((await startChat(chat, flags, warnings, prompt)) ? "demo" : left);
    const how = await Promise.race([session(), left]).finally(() => screen.finish());
    if (client.daemon?.stopped.aborted) inform("The daemon was stopped.");
    if (how === "demo")
      process.exitCode = spawnSync(process.execPath, [MAIN, "demo"], { stdio: "inherit" }).status ?? 1;
    else if (chat.connection) await detach(chat);
  };
  return withClient(flags, run, (text) => warnings.push(text));
}

/** Runs the start-up dialogs, up to the prompt. Returns true if the user chose the demo instead. */
async function startChat(chat: Chat, flags: ChatFlags, warnings: string[], prompt?: string): Promise<boolean> {
  const { app, screen } = chat;
  const known = flags.session === undefined ? undefined : await statusOf(app, flags.session, flags.attach);
  const workspace = flags.cwd ?? known?.workspace ?? process.cwd();
  const named = flags.session ?? (flags.continue ? await latestSession(app.host, workspace) : undefined);
  screen.open();
  for (const text of warnings) screen.print(warning(text));
  await askForTrust(app, workspace);
  const offered = named || prompt || flags.worktree ? undefined : await offerUnfinished(app, workspace);
  const outcome = await openWithModel(chat, named ?? offered ?? newSessionName(workspace), workspace);
  if (outcome === "left") app.leave();
  if (outcome !== "opened") return outcome === "demo";

  screen.setView(new Controls(chat));
  if (prompt) chat.runAction(() => chat.submit(prompt, { images: flags.image }));
  else if (chat.connection.status?.state === "suspended" && chat.opened) chat.connection.retry();
  return false;
}

async function statusOf({ host }: TerminalApp, name: string, needed = false) {
  if (await host.session(name).exists()) return host.session(name).status();
  if (needed)
    throw new PerdureError("no-session", `There is no session named ${name}. To list them, run: perdure sessions`);
}
