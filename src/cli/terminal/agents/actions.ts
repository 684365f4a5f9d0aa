// The actions that the session list offers.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";
import { PerdureError } from "../../../core/errors.ts";
import type { Waiting } from "../../../core/events.ts";
import { MAIN } from "../../../daemon/address.ts";
import { existingDirectory } from "../../../host/workspaces.ts";
import { expandHome } from "../../../settings/paths.ts";
import { abbreviateHome } from "../../format.ts";
import { excerpt } from "../../output.ts";
import { newSessionName } from "../../session-name.ts";
import type { TerminalApp } from "../chat.ts";
import { QUESTIONS } from "../questions.ts";
import { askForTrust } from "../startup.ts";
import { warning } from "../view/blocks.ts";
import { field, menu, search } from "../view/dialog.ts";
import type { Block } from "../view/layout.ts";

/** Returns the new session's name. Settings are checked first, so that a task is not typed and then refused. */
export async function startTask(app: TerminalApp, cwd: string): Promise<string | undefined> {
  const { host, screen } = app;
  const flags = { ...app.flags, cwd };
  const name = newSessionName(cwd);
  await askForTrust(app, cwd);
  const { model, warnings } = await host.open(name, flags);
  const title = `New task in ${abbreviateHome(cwd)}${model ? `, for ${model}` : ""}`;
  const body: Block = (page) => warnings.flatMap((text) => warning(text)(page));
  const task = await screen.ask(field({ title, body }, { placeholder: "What should it do?" }));
  if (!task) return undefined;
  await host.open(name, flags, { create: true });
  await host.session(name).send(task);
  return name;
}

export async function chooseFolder({ screen }: TerminalApp, known: string[]): Promise<string | undefined> {
  const title = "Start a task in which folder?";
  const choices = [...new Set(known)].map((folder) => ({ label: abbreviateHome(folder), value: folder }));
  const chosen = await screen.ask(search({ title }, [{ label: "Type a path", value: "" }, ...choices]));
  const path = chosen === "" ? await screen.ask(field({ title }, { placeholder: "Its path" })) : chosen;
  return path ? existingDirectory(resolve(expandHome(path))) : undefined;
}

export async function answer({ host, screen }: TerminalApp, name: string, waiting: Waiting, signal: AbortSignal) {
  await QUESTIONS[waiting.kind]?.(waiting, { screen, session: host.session(name), signal, canWait: true });
}

/** Opening hands over this terminal's environment, which may be what the session lacks. */
export async function resume({ host }: TerminalApp, name: string): Promise<void> {
  await host.open(name, {});
  await host.session(name).wake();
}

export async function stop({ host, screen }: TerminalApp, name: string): Promise<void> {
  const choices = [
    { label: "Yes, stop its turn", key: "y", value: true },
    { label: "No", key: "n", value: false },
  ];
  if (await screen.ask(menu({ title: `Stop ${excerpt(name)}?` }, choices))) await host.session(name).interrupt();
}

/** Hands the terminal to `perdure attach`, until the user leaves it. */
export function attach({ screen, store }: TerminalApp, name: string, signal: AbortSignal): Promise<void> {
  return screen.handOver(async () => {
    screen.tui.terminal.clearScreen();
    const env = { ...process.env, PERDURE_STORE: store };
    const child = spawn(process.execPath, [process.argv[1] ?? MAIN, "attach", "--", name], {
      env,
      stdio: ["inherit", "inherit", "pipe"],
    });
    const end = () => child.kill();
    signal.addEventListener("abort", end);
    let stderr = "";
    child.stderr.on("data", (text) => (stderr += text));
    const [code] = await once(child, "close").finally(() => signal.removeEventListener("abort", end));
    if (code) throw new PerdureError("attach-failed", stderr.trim().replace(/^error: /, ""));
  });
}
