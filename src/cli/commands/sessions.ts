import { type Command, Option } from "commander";
import type { Status } from "../../core/result.ts";
import { commandLine } from "../command-line.ts";
import { count, type StoreFlags, withStoreFlags, withTenantFlag } from "../flags.ts";
import { describeAge, describeState } from "../format.ts";
import { excerpt, inform, print, printJson, table } from "../output.ts";
import { withRuntime } from "../sessions.ts";

/** The default length of the list. With --json, it is not limited. */
const SHOWN = 50;

interface Flags extends StoreFlags {
  here?: boolean;
  allTenants?: boolean;
  failed?: boolean;
  stuck?: boolean;
  archived?: boolean;
  search?: string;
  limit?: number;
}

export default (command: Command) =>
  withTenantFlag(withStoreFlags(command))
    .description("List sessions, the latest first")
    .addOption(new Option("--all-tenants", "those of every tenant").conflicts("tenant"))
    .option("--failed", "only those that ended in an error or at a limit")
    .option("--stuck", "only those that are overdue, stopped by an error, or have an unknown outcome")
    .option("--here", "only those that work in this directory, or in a worktree of it")
    .option("--archived", "the archived ones instead")
    .option("--search <text>", "only those with this in their name or task")
    .option("--limit <n>", `at most this many (default: ${SHOWN}, or all with --json)`, count)
    .action(async (flags: Flags) => {
      const { archived = false, search, failed, stuck, allTenants, limit = flags.json ? 2 ** 30 : SHOWN } = flags;
      const query = {
        archived,
        search,
        failed,
        stuck,
        tenant: allTenants ? null : flags.tenant,
        ...(flags.here && { workspace: process.cwd(), worktrees: true }),
        limit: limit + 1,
      };
      const found = await withRuntime(flags, (runtime) => runtime.list(query));
      const sessions = found.slice(0, limit);
      if (flags.json) return printJson(sessions);
      if (sessions.length === 0 && (failed || stuck)) {
        const wider = allTenants ? "" : " For every tenant's, add --all-tenants.";
        return inform(`No session is ${[failed && "failed", stuck && "stuck"].filter(Boolean).join(" or ")}.${wider}`);
      }
      if (sessions.length === 0) return inform(`No sessions. Start one with: ${commandLine(["run", "your task"])}`);
      await print(
        table([[...(allTenants ? ["TENANT"] : []), "SESSION", "STATE", "UPDATED", "TASK"], ...sessions.map(rowOf)]),
      );
      if (found.length > limit) inform("There are more. Raise --limit, or narrow the list with --search.");
    });

function rowOf(status: Status & { tenant?: string }): string[] {
  const { tenant, session, waiting, updatedAt, title, error } = status;
  const kinds = [...new Set(waiting.map(({ kind }) => kind))].join(", ");
  const state = describeState(status);
  const cells = [
    excerpt(session, 200),
    excerpt(kinds ? `${state}: ${kinds}` : state),
    describeAge(updatedAt),
    excerpt(title ?? error?.message ?? "", 50),
  ];
  return tenant === undefined ? cells : [excerpt(tenant), ...cells];
}
