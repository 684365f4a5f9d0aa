import { spawnSync } from "node:child_process";
import { PerdureError } from "../../core/errors.ts";
import { MAIN } from "../../daemon/address.ts";
import { type Client, withClient } from "../client.ts";
import type { LaunchFlags } from "../flags.ts";
import { inform } from "../output.ts";
import { latestSession } from "../sessions.ts";
import { storeLocation } from "../with-store.ts";
import { Chat, type Place } from "./chat.ts";
import { Controls } from "./controls.ts";
import { letGo, untilLeft } from "./leaving.ts";
import { freshName, offerUnfinished, openWithModel, settleTrust } from "./opening.ts";
import { Screen } from "./screen.ts";
import { warning } from "./view/blocks.ts";

export interface ChatFlags extends LaunchFlags {
  session?: string;
  continue?: boolean;
  image?: string[];
  /** The session must exist. */
  attach?: boolean;
}

/** Runs the terminal interface until the person leaves. */
export function converse(flags: ChatFlags, prompt?: string): Promise<void> {
  const warnings: string[] = [];
  const talk = async (client: Client) => {
    const screen = new Screen();
    const { leave, left } = untilLeft(screen, client);
    const chat = new Chat({ ...client, store: storeLocation(flags), screen, flags, leave });
    const session = async () => ((await begin(chat, flags, warnings, prompt)) ? "demo" : left);
    const how = await Promise.race([session(), left]).finally(() => screen.finish());
    if (client.daemon?.stopped.aborted) inform("The daemon was stopped.");
    if (how === "demo")
      process.exitCode = spawnSync(process.execPath, [MAIN, "demo"], { stdio: "inherit" }).status ?? 1;
    else if (chat.link) await letGo(chat);
  };
  return withClient(flags, talk, (text) => warnings.push(text));
}

/** Gets as far as the prompt. Says whether the person would rather see the demo. */
async function begin(chat: Chat, flags: ChatFlags, warnings: string[], prompt?: string): Promise<boolean> {
  const { place, screen } = chat;
  const known = flags.session === undefined ? undefined : await statusOf(place, flags.session, flags.attach);
  const workspace = flags.cwd ?? known?.workspace ?? process.cwd();
  const named = flags.session ?? (flags.continue ? await latestSession(place.host, workspace) : undefined);
  screen.open();
  for (const text of warnings) screen.print(warning(text));
  await settleTrust(place, workspace);
  const offered = named || prompt || flags.worktree ? undefined : await offerUnfinished(place, workspace);
  const outcome = await openWithModel(chat, named ?? offered ?? freshName(workspace), workspace);
  if (outcome === "left") place.leave();
  if (outcome !== "opened") return outcome === "demo";

  screen.perform(new Controls(chat));
  if (prompt) chat.attempt(() => chat.submit(prompt, { images: flags.image }));
  else if (chat.link.status?.state === "suspended" && chat.opened) chat.link.retry();
  return false;
}

async function statusOf({ host }: Place, name: string, needed = false) {
  if (await host.session(name).exists()) return host.session(name).status();
  if (needed)
    throw new PerdureError("no-session", `There is no session named ${name}. To list them, run: perdure sessions`);
}
