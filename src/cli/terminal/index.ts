import { spawnSync } from "node:child_process";
import type { LaunchFlags } from "../flags.ts";
import { latestSession, withRuntime } from "../sessions.ts";
import { exitCodeAt } from "../signals.ts";
import { Chat, type Leaving, type Place } from "./chat.ts";
import { Controls } from "./controls.ts";
import { letGo, MAIN } from "./leaving.ts";
import { freshName, offerUnfinished, openWithModel, settleTrust } from "./opening.ts";
import { Screen } from "./screen.ts";

export interface ChatFlags extends LaunchFlags {
  session?: string;
  continue?: boolean;
  image?: string[];
  /** The session must exist. */
  attach?: boolean;
}

/** Runs the terminal interface until the person leaves. */
export function converse(flags: ChatFlags, prompt?: string): Promise<void> {
  return withRuntime(flags, async (runtime, store) => {
    const screen = new Screen();
    let leave: Place["leave"] = () => {};
    const left = new Promise<Leaving>((resolve) => {
      leave = resolve;
    });
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
      process.on(signal, () => {
        // Ctrl+C is a key here. As a signal it is meant for a program that has borrowed the terminal.
        if (!screen.isOpen && signal === "SIGINT") return;
        process.exitCode = exitCodeAt(signal);
        leave("pause");
      });
    }
    process.stdin.on("error", () => leave("pause"));
    process.prependListener("uncaughtException", () => screen.close());

    const chat = new Chat({ runtime, store, screen, flags, leave });
    const session = async () => ((await begin(chat, flags, prompt)) ? "demo" : left);
    const how = await Promise.race([session(), left]).finally(() => screen.finish());
    if (how === "demo")
      process.exitCode = spawnSync(process.execPath, [MAIN, "demo"], { stdio: "inherit" }).status ?? 1;
    else if (chat.link) await letGo(chat, how);
  });
}

/** Gets as far as the prompt. Says whether the person would rather see the demo. */
async function begin(chat: Chat, flags: ChatFlags, prompt?: string): Promise<boolean> {
  const { place, screen } = chat;
  const known = flags.session === undefined ? undefined : await statusOf(place, flags.session, flags.attach);
  const workspace = flags.cwd ?? known?.workspace ?? process.cwd();
  const named = flags.session ?? (flags.continue ? await latestSession(place.runtime, workspace) : undefined);
  screen.open();
  await settleTrust(place, workspace);
  const offered = named || prompt || flags.worktree ? undefined : await offerUnfinished(place, workspace);
  const outcome = await openWithModel(chat, named ?? offered ?? freshName(workspace), workspace);
  if (outcome === "left") place.leave("pause");
  if (outcome !== "opened") return outcome === "demo";

  screen.perform(new Controls(chat));
  if (prompt) chat.attempt(() => chat.submit(prompt, { images: flags.image }));
  else if (chat.link.status?.state === "suspended" && chat.launched) chat.link.carryOn();
  return false;
}

async function statusOf({ runtime }: Place, name: string, needed = false) {
  const status = runtime.attach(name).status();
  return needed ? status : status.catch(() => undefined);
}
