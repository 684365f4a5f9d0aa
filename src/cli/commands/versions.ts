import { type Command, InvalidArgumentError } from "commander";
import { check, migrate, type Verdict, versionedSessions } from "../../cluster/migration.ts";
import { listRollouts, rollBack, rollOut, type Shares } from "../../cluster/versions.ts";
import { PerdureError } from "../../core/errors.ts";
import { loadAllAgents } from "../../host/agent-module.ts";
import { asAgent } from "../../runtime/agents.ts";
import type { Store } from "../../store/store.ts";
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
  command.description("See which versions sessions are on, share new ones out, and move them");
  const add = (usage: string, description: string, isDefault = false) =>
    adminCommand(command.command(usage, { isDefault }), description);

  add("list", "Count the sessions on each version", true).action((flags: StoreFlags) =>
    withStore(flags, (store) => list(store, flags)),
  );
  add("rollout <agent>", "Share an agent's new sessions out among its versions")
    .argument("<shares...>", "as in v1=90 v2=10", repeatable(share))
    .action(async (agent: string, given: [string, number][], flags: StoreFlags) => {
      const shares = Object.fromEntries(given);
      await withStore(flags, (store) => rollOut(store.documents, agent, shares));
      await showShares(agent, shares, flags);
    });
  add("rollback <agent>", "Go back to the rollout before").action(async (agent: string, flags: StoreFlags) =>
    showShares(agent, await withStore(flags, (store) => rollBack(store.documents, agent)), flags),
  );
  const moves = [
    [add("check", "Say which sessions would diverge on this code, changing nothing"), check],
    [add("migrate", "Move the resting sessions that fit this code to its version"), migrate],
  ] as const;
  for (const [subcommand, act] of moves) {
    subcommand
      .argument("<modules...>", "modules that export the agents and workflows", repeatable(existing("file")))
      .option("--from <version>", "only the sessions on this version")
      .option("--session <name>", "only the sessions of this name (repeatable)", repeatable(String))
      .action((modules: string[], flags: MoveFlags) => withStore(flags, (store) => tryOn(store, modules, act, flags)));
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
    if (row.index.state !== "idle" || row.wakeAt !== undefined) entry.live++;
  }
  const versions = [...found].sort(([one], [other]) => one.localeCompare(other)).map(([, entry]) => entry);
  if (json) return printJson({ versions });
  if (!versions.length) return print("No session has begun.");
  const rows = versions.map(({ agent, version = "-", share, sessions, live }) =>
    [agent, version, share === undefined ? "-" : `${share}%`, `${sessions}`, `${live}`].map(printable),
  );
  await print(table([["AGENT", "VERSION", "NEW", "SESSIONS", "MID-TURN"], ...rows]));
}

async function tryOn(store: Store, modules: string[], act: typeof check, flags: MoveFlags): Promise<void> {
  const exported = (await Promise.all(modules.map(loadAllAgents))).flat().map(asAgent);
  // Of several versions of one agent, the last is the new one.
  const agents = new Map(exported.map((agent) => [agent.name, agent]));
  const names = flags.session?.map((name) => name.normalize());
  const unmet = new Set(names);
  const sessions: Verdict[] = [];
  const lines: string[] = [];
  for (const agent of agents.values()) {
    const own: Verdict[] = [];
    for await (const { row, version: from } of versionedSessions(store, agent.name)) {
      unmet.delete(row.name);
      if ((names && !names.includes(row.name)) || (flags.from !== undefined && from !== flags.from)) continue;
      if (act === migrate && from === agent.version && (from !== undefined || agents.size > 1)) continue;
      own.push({ tenant: row.tenant, session: row.name, from, ...(await act(store, row, agent)) });
    }
    const left = own.filter(({ reason }) => reason);
    if (left.length) process.exitCode = EXIT.failed;
    const done = `${own.length - left.length} of ${pluralise(own.length, "session")}`;
    for (const { tenant, session, verdict, reason } of left) lines.push(`${tenant}/${session} ${verdict}: ${reason}`);
    if (act === check) lines.push(`${done} of ${agent.name} would fit.`);
    else if (agent.version)
      lines.push(`Moved ${done}${agents.size > 1 ? ` of ${agent.name}` : ""} to ${agent.version}.`);
    for (const verdict of own) sessions.push(verdict);
  }
  const unchecked = act === check && !names ? await otherLiveAgents(store, agents) : [];
  if (unchecked.length) lines.push(`Not checked, since no module exports them: ${unchecked.join(", ")}.`);
  // A renamed workflow must not pass a deploy for want of anything to check.
  if (unchecked.length && !sessions.length && flags.from === undefined) process.exitCode = EXIT.failed;
  await (flags.json ? printJson({ sessions }) : print(printable(lines.join("\n"))));
  if (unmet.size) {
    const cause = `No session named ${[...unmet].join(" or ")} has begun on the agent "${[...agents.keys()].join('" or "')}"`;
    throw new PerdureError("no-session", `${cause}. To list them, run: perdure sessions`);
  }
}

/** The agents that have a session in mid-turn, less the known ones. */
async function otherLiveAgents(store: Store, known: Map<string, unknown>): Promise<string[]> {
  const others = new Set<string>();
  for await (const { row } of versionedSessions(store)) {
    if (row.index.state !== "idle" && !known.has(row.index.agent)) others.add(row.index.agent);
  }
  return [...others].sort();
}
