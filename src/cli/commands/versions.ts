import { type Command, InvalidArgumentError } from "commander";
import { check, type MigrationResult, migrate, versionedSessions } from "../../cluster/migration.ts";
import { listRollouts, rollBack, rollOut, type Shares } from "../../cluster/versions.ts";
import { PerdureError } from "../../core/errors.ts";
import { loadAllAgents } from "../../host/agent-module.ts";
import { asAgent } from "../../runtime/agents.ts";
import { SCHEDULE_AGENT } from "../../runtime/schedules.ts";
import type { SessionRow, Store } from "../../store/store.ts";
import { EXIT } from "../exit.ts";
import { existing, repeatable, type StoreFlags } from "../flags.ts";
import { pluralise } from "../format.ts";
import { print, printable, printJson, table } from "../output.ts";
import { adminCommand, withStore } from "../with-store.ts";

interface MoveFlags extends StoreFlags {
  from?: string;
  session?: string[];
}

export default (command: Command) => {
  command.description("List, roll out and migrate the versions of your agents");
  const add = (usage: string, description: string, isDefault = false) =>
    adminCommand(command.command(usage, { isDefault }), description);

  add("list", "Count the sessions on each version", true).action((flags: StoreFlags) =>
    withStore(flags, (store) => list(store, flags)),
  );
  add("rollout <agent>", "Split an agent's new sessions between its versions")
    .argument("<shares...>", "as in v1=90 v2=10", repeatable(share))
    .action(async (agent: string, given: [string, number][], flags: StoreFlags) => {
      const shares = Object.fromEntries(given);
      await withStore(flags, (store) => rollOut(store.documents, agent, shares));
      await showShares(agent, shares, flags);
    });
  add("rollback <agent>", "Return to the previous rollout").action(async (agent: string, flags: StoreFlags) =>
    showShares(agent, await withStore(flags, (store) => rollBack(store.documents, agent)), flags),
  );
  const moves = [
    [add("check", "Report which sessions would diverge on this code, without changing any"), check],
    [add("migrate", "Move the sessions that fit this code to its version, unless they are running"), migrate],
  ] as const;
  for (const [subcommand, act] of moves) {
    subcommand
      .argument("<modules...>", "modules that export the agents and workflows", repeatable(existing("file")))
      .option("--from <version>", "only the sessions on this version")
      .option("--session <name>", "only the sessions of this name (repeatable)", repeatable(String))
      .action((modules: string[], flags: MoveFlags) =>
        withStore(flags, (store) => runOnSessions(store, modules, act, flags)),
      );
  }
};

function share(text: string): [string, number] {
  const [, version, percentage] = /^(.+)=(\d{1,3})%?$/.exec(text) ?? [];
  if (version) return [version, Number(percentage)];
  throw new InvalidArgumentError("Give a version and its percentage, as in v2=10.");
}

function showShares(agent: string, shares: Shares, { json }: StoreFlags): Promise<void> {
  const parts = Object.entries(shares).map(([version, percentage]) => `${percentage}% to ${version}`);
  return json ? printJson({ agent, shares }) : print(printable(`New sessions of ${agent} go ${parts.join(", ")}.`));
}

async function list(store: Store, { json }: StoreFlags): Promise<void> {
  const found = new Map<string, { agent: string; version?: string; share?: number; sessions: number; live: number }>();
  const entryOf = (agent: string, version?: string) => {
    const key = JSON.stringify([agent, version]);
    const entry = found.get(key) ?? { agent, version, sessions: 0, live: 0 };
    found.set(key, entry);
    return entry;
  };
  for (const [agent, shares] of await listRollouts(store.documents)) {
    for (const [version, percentage] of Object.entries(shares)) entryOf(agent, version).share = percentage;
  }
  for await (const { row, version } of versionedSessions(store)) {
    const entry = entryOf(row.index.agent, version);
    entry.sessions++;
    if (isMidTurn(row)) entry.live++;
  }
  const versions = [...found].sort(([one], [other]) => one.localeCompare(other)).map(([, entry]) => entry);
  if (json) return printJson({ versions });
  if (!versions.length) return print("No session has begun.");
  const rows = versions.map(({ agent, version = "-", share, sessions, live }) =>
    [agent, version, share === undefined ? "-" : `${share}%`, `${sessions}`, `${live}`].map(printable),
  );
  await print(table([["AGENT", "VERSION", "NEW", "SESSIONS", "MID-TURN"], ...rows]));
}

/** Checks or migrates the sessions of the agents that `modules` export. */
async function runOnSessions(store: Store, modules: string[], act: typeof check, flags: MoveFlags): Promise<void> {
  const exported = (await Promise.all(modules.map(loadAllAgents))).flat().map(asAgent);
  // Of several versions of one agent, the last is the new one.
  const agents = new Map(exported.map((agent) => [agent.name, { agent, verdicts: [] as MigrationResult[] }]));
  const names = flags.session?.map((name) => name.normalize());
  const notFound = new Set(names);
  const versions = new Set<string | undefined>();
  const unchecked = new Set<string>();
  const reportsUnchecked = act === check && !names;
  const onlyAgent = reportsUnchecked || agents.size > 1 ? undefined : exported[0]?.name;
  for await (const { row, version: from } of versionedSessions(store, onlyAgent)) {
    const { agent, verdicts } = agents.get(row.index.agent) ?? {};
    if (!agent || !verdicts) {
      if (reportsUnchecked && isMidTurn(row) && row.index.agent !== SCHEDULE_AGENT) unchecked.add(row.index.agent);
      continue;
    }
    notFound.delete(row.name);
    versions.add(from);
    if ((names && !names.includes(row.name)) || (flags.from !== undefined && from !== flags.from)) continue;
    if (act === migrate && from === agent.version && (from !== undefined || agents.size > 1)) continue;
    verdicts.push({ tenant: row.tenant, session: row.name, from, ...(await act(store, row, agent)) });
  }

  const sessions = [...agents.values()].flatMap(({ verdicts }) => verdicts);
  const lines = [...agents.values()].flatMap(({ agent, verdicts }) => {
    const refused = verdicts.filter(({ reason }) => reason);
    const done = `${verdicts.length - refused.length} of ${pluralise(verdicts.length, "session")}`;
    const moved = agent.version
      ? `Moved ${done}${agents.size > 1 ? ` of ${agent.name}` : ""} to ${agent.version}.`
      : [];
    return refused
      .map(({ tenant, session, verdict, reason }) => `${tenant}/${session} ${verdict}: ${reason}`)
      .concat(act === check ? `${done} of ${agent.name} would fit.` : moved);
  });
  if (unchecked.size) lines.push(`Not checked, since no module exports them: ${[...unchecked].sort().join(", ")}.`);
  // A renamed workflow must not pass a deploy for want of anything to check.
  if (sessions.some(({ reason }) => reason) || (unchecked.size && !sessions.length)) process.exitCode = EXIT.failed;
  await (flags.json ? printJson({ sessions }) : print(printable(lines.join("\n"))));

  const ofAgents = `the agent "${[...agents.keys()].join('" or "')}"`;
  if (notFound.size) {
    const cause = `No session named ${[...notFound].join(" or ")} has begun on ${ofAgents}`;
    throw new PerdureError("no-session", `${cause}. To list them, run: perdure sessions`);
  }
  // Only for a check, since a migration that has finished may be run again.
  if (act === check && flags.from !== undefined && !versions.has(flags.from)) {
    const cause = `No session of ${ofAgents} is on the version "${flags.from}"`;
    throw new PerdureError("no-session", `${cause}. To list the versions, run: perdure versions`);
  }
}

const isMidTurn = ({ index, wakeAt }: SessionRow) => index.state !== "idle" || wakeAt !== undefined;
