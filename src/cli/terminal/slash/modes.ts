// Commands that change how the session runs.

import { resolve } from "node:path";
import { messageOf, PerdureError } from "../../../core/errors.ts";
import type { Launch } from "../../../host/launch.ts";
import { expandHome } from "../../../settings/paths.ts";
import { existing } from "../../flags.ts";
import type { Chat } from "../chat.ts";
import { note } from "../view/blocks.ts";
import { menu } from "../view/dialog.ts";
import { refuseWhileRunning, type SlashCommand } from "./command.ts";

export const MODE_COMMANDS: SlashCommand[] = [
  choice("effort", "the reasoning effort", {
    none: "",
    minimal: "",
    low: "",
    medium: "",
    high: "",
    xhigh: "",
    max: "",
  }),
  choice("sandbox", "what commands may access", {
    "read-only": "nothing can be changed",
    "workspace-write": "only the workspace can be changed",
    off: "commands run with all of your rights",
  }),
  choice("ask", "which calls wait for your approval", {
    needed: "those that a rule or the sandbox stops",
    changes: "also each that changes something",
    always: "all",
    never: "none: those that would are refused",
  }),
  { name: "add-dir", operands: "<folder>", description: "Let the agent work in one more folder", run: addFolder },
  {
    name: "accept-edits",
    description: "Let edits in the workspace run unasked, or stop that",
    async run({ connection, screen }) {
      await connection.acceptEdits(!connection.acceptsEdits);
      const now = connection.acceptsEdits ? "run unasked, for this session" : "follow your rules again";
      screen.print(note(`Edits in the workspace ${now}.`));
    },
  },
];

/** A command that sets the flag of the same name, from its argument or from a menu. */
function choice<Flag extends "effort" | "sandbox" | "ask">(
  flag: Flag,
  meaning: string,
  hints: Record<NonNullable<Launch[Flag]>, string>,
): SlashCommand {
  async function run(chat: Chat, word: string) {
    refuseWhileRunning(chat.connection.inTurn);
    if (flag === "sandbox") needSandbox(chat);
    const choices = Object.entries<string>(hints).map(([value, hint]) => ({
      label: value === chat.opened?.[flag] ? `${value} (now)` : value,
      hint,
      value,
    }));
    const value = word.toLowerCase() || (await chat.screen.ask(menu({ title: `Choose ${meaning}` }, choices)));
    if (!value) return;
    if (!Object.hasOwn(hints, value)) {
      throw new PerdureError("invalid-usage", `/${flag} takes one of: ${Object.keys(hints).join(", ")}.`);
    }
    await chat.relaunch({ [flag]: value });
    chat.screen.print(note(`This session now runs with --${flag} ${value}.`));
  }
  return { name: flag, operands: flag === "sandbox" ? "[mode]" : "[level]", description: `Change ${meaning}`, run };
}

async function addFolder(chat: Chat, given: string): Promise<void> {
  refuseWhileRunning(chat.connection.inTurn);
  needSandbox(chat);
  if (!given) throw new PerdureError("invalid-usage", "Name the folder, as in: /add-dir ../library");
  const typed = given.replace(/^(["'])(.*)\1$/, "$2").replaceAll("\\ ", " ");
  const path = resolve(chat.workspace, expandHome(typed));
  let folder: string;
  try {
    folder = existing("directory")(path);
  } catch (error) {
    throw new PerdureError("invalid-path", `Cannot add ${path}. ${messageOf(error)}`);
  }
  await chat.relaunch({ addDir: [...new Set([...(chat.launch.addDir ?? []), folder])] });
  chat.screen.print(note(`The agent can now work in ${folder} too.`));
}

function needSandbox({ launch }: Chat): void {
  if (launch.agent)
    throw new PerdureError("invalid-usage", "With --agent, the module decides what its tools may touch.");
}
