// What a person does to a session from the list.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { PerdureError } from "../../../core/errors.ts";
import type { Waiting } from "../../../core/events.ts";
import { MAIN } from "../../../daemon/address.ts";
import { existingDirectory } from "../../../host/workspaces.ts";
import { excerpt } from "../../output.ts";
import { homeward } from "../../overview.ts";
import { freshName } from "../../session-name.ts";
import type { Place } from "../chat.ts";
import { settleTrust } from "../opening.ts";
import { QUESTIONS } from "../questions.ts";
import { warning } from "../view/blocks.ts";
import { field, menu, search } from "../view/dialog.ts";
import type { Block } from "../view/layout.ts";

/** Gives the new session's name. Whatever would refuse the task does so before it is typed. */
export async function startTask(place: Place, cwd: string): Promise<string | undefined> {
  const { host, screen } = place;
  const flags = { ...place.flags, cwd };
  const name = freshName(cwd);
  await settleTrust(place, cwd);
  const { model, warnings } = await host.open(name, flags);
  const title = `New task in ${homeward(cwd)}${model ? `, for ${model}` : ""}`;
  const body: Block = (page) => warnings.flatMap((text) => warning(text)(page));
  const task = await screen.ask(field({ title, body }, { placeholder: "What should it do?" }));
  if (!task) return undefined;
  await host.open(name, flags, { create: true });
  await host.session(name).send(task);
  return name;
}

export async function chooseFolder({ screen }: Place, known: string[]): Promise<string | undefined> {
  const title = "Start a task in which folder?";
  const choices = [...new Set(known)].map((folder) => ({ label: homeward(folder), value: folder }));
  const chosen = await screen.ask(search({ title }, [{ label: "Type a path", value: "" }, ...choices]));
  const path = chosen === "" ? await screen.ask(field({ title }, { placeholder: "Its path" })) : chosen;
  return path ? existingDirectory(resolve(path.replace(/^~(?=\/|$)/, homedir()))) : undefined;
}

export async function answer({ host, screen }: Place, name: string, waiting: Waiting, signal: AbortSignal) {
  await QUESTIONS[waiting.kind]?.(waiting, { screen, link: { session: host.session(name) }, signal, canWait: true });
}

/** Opening hands over this terminal's environment, which may be what the session lacks. */
export async function carryOn({ host }: Place, name: string): Promise<void> {
  await host.open(name, {});
  await host.session(name).wake();
}

export async function stop({ host, screen }: Place, name: string): Promise<void> {
  const choices = [
    { label: "Yes, stop its turn", key: "y", value: true },
    { label: "No", key: "n", value: false },
  ];
  if (await screen.ask(menu({ title: `Stop ${excerpt(name)}?` }, choices))) await host.session(name).interrupt();
}

/** Lends the terminal to the session's own interface, until the person leaves that. */
export function attach({ screen, store }: Place, name: string, signal: AbortSignal): Promise<void> {
  return screen.lend(async () => {
    screen.tui.terminal.clearScreen();
    const env = { ...process.env, PERDURE_STORE: store };
    const child = spawn(process.execPath, [process.argv[1] ?? MAIN, "attach", "--", name], {
      env,
      stdio: ["inherit", "inherit", "pipe"],
    });
    const end = () => child.kill();
    signal.addEventListener("abort", end);
    let said = "";
    child.stderr.on("data", (text) => (said += text));
    const [code] = await once(child, "close").finally(() => signal.removeEventListener("abort", end));
    if (code) throw new PerdureError("attach-failed", said.trim().replace(/^error: /, ""));
  });
}
