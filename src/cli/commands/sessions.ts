import type { Command } from "commander";
import type { Status } from "../../core/result.ts";
import { commandLine } from "../command-line.ts";
import { count, type StoreFlags, withStoreFlags } from "../flags.ts";
import { describeSpan } from "../format.ts";
import { excerpt, inform, print, printJson, table } from "../output.ts";
import { withRuntime } from "../sessions.ts";

/** How many fit a look. A program that asks for JSON gets them all. */
const SHOWN = 50;

interface Flags extends StoreFlags {
  here?: boolean;
  archived?: boolean;
  search?: string;
  limit?: number;
}

export default (command: Command) =>
  withStoreFlags(command)
    .description("List sessions, the latest first")
    .option("--here", "only those that work in this directory, or in a worktree of it")
    .option("--archived", "the archived ones instead")
    .option("--search <text>", "only those with this in their name or task")
    .option("--limit <n>", `at most this many (default: ${SHOWN}, or all with --json)`, count)
    .action(async (flags: Flags) => {
      const { archived = false, search, limit = flags.json ? 2 ** 30 : SHOWN } = flags;
      const query = {
        archived,
        search,
        ...(flags.here && { workspace: process.cwd(), worktrees: true }),
        limit: limit + 1,
      };
      const found = await withRuntime(flags, (runtime) => runtime.list(query));
      const sessions = found.slice(0, limit);
      if (flags.json) return printJson(sessions);
      if (sessions.length === 0) return inform(`No sessions. Start one with: ${commandLine(["run", "your task"])}`);
      await print(table([["SESSION", "STATE", "UPDATED", "TASK"], ...sessions.map(rowOf)]));
      if (found.length > limit) inform("There are more. Raise --limit, or narrow the list with --search.");
    });

function rowOf({ session, state, waiting, updatedAt, title = "" }: Status): string[] {
  const kinds = [...new Set(waiting.map(({ kind }) => kind))].join(", ");
  const age = `${describeSpan(Date.now() - updatedAt)} ago`;
  return [excerpt(session, 200), excerpt(kinds ? `${state}: ${kinds}` : state), age, excerpt(title, 50)];
}
