import type { Command } from "commander";
import type { Overview } from "../../host/overview.ts";
import { withClient } from "../client.ts";
import { commandLine } from "../command-line.ts";
import { type LaunchFlags, withLaunchFlags, withStoreFlags } from "../flags.ts";
import { excerpt, hasTerminal, inform, print, printJson, table } from "../output.ts";
import { byUrgency, cellsOf } from "../overview.ts";

/** The default length of the list. With --json, it is not limited. */
const SHOWN = 50;

export default (command: Command) =>
  withLaunchFlags(withStoreFlags(command), { hidden: true })
    .description("Watch all sessions live, and start, answer or stop them")
    .addHelpText("after", "\nThe flags of run, such as --model and --cwd, apply to the tasks that you start here.")
    .action(async (flags: LaunchFlags) => {
      if (hasTerminal() && !flags.json) return (await import("../terminal/agents/index.ts")).runAgentsView(flags);
      await withClient(flags, async ({ host }) => {
        for await (const overview of host.overview(flags.json ? {} : { limit: SHOWN })) return show(overview, flags);
      });
    });

async function show({ sessions, more }: Overview, { json }: LaunchFlags): Promise<void> {
  sessions.sort(byUrgency);
  if (json) return printJson(sessions);
  if (sessions.length === 0) return inform(`No sessions. Start one with: ${commandLine(["run", "your task"])}`);
  const rows = sessions
    .map(cellsOf)
    .map(({ name, state, folder, time, cost, action }) => [name, state, folder, time, cost, excerpt(action, 300)]);
  await print(table([["SESSION", "STATE", "FOLDER", "AGO", "COST", "LAST ACTION"], ...rows]));
  if (more) inform(`Older ones are left out. To find one, run: ${commandLine(["sessions"], ["--search", "text"])}`);
}
