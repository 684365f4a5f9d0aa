// A dry run of new code on a session's log. There is no driver, so what the code requests is logged in a copy, and never run.

import { setTimeout as sleep } from "node:timers/promises";
import type { Call } from "../core/state.ts";
import { findHandoffTarget } from "../runtime/agents.ts";
import { performCall } from "../runtime/calls.ts";
import { Journal } from "../runtime/journal.ts";
import { Log } from "../runtime/log.ts";
import { Run } from "../runtime/run.ts";
import { open } from "../runtime/runtime.ts";
import type { SessionRow, Store } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import { Stop } from "../tools/stop.ts";

const TIMEOUT_MS = 10_000;

const isWorkflow = ({ recovery }: Call) => recovery === "replay";

/** Why the session, or a subagent that it waits for, could not continue with this agent. Undefined if all could. */
export async function dryRun(store: Store, row: SessionRow, agent: Agent): Promise<string | undefined> {
  const { config, calls } = (await new Log(store, row).load()).state;
  const current = findHandoffTarget(agent, config?.agent ?? agent.name);
  if (!current) return `It was handed to "${config?.agent}", which the new code cannot reach.`;
  const gone = Object.values(calls).find((call) => lacksTool(current, call));
  if (gone) return `Its call to ${gone.name} is open, and the new code has no such tool.`;
  if (!Object.values(calls).some(isWorkflow)) return undefined;

  const scratch = await open({ store: ":memory:" });
  try {
    await scratch.store.create([{ ...row, parent: undefined, events: await store.read(row, 0) }]);
    const claim = await scratch.store.claim(row);
    const journal = await new Journal(scratch.store, row, claim?.epoch ?? 0, scratch.services.clock).load();
    // Extensions and guardrails have effects of their own.
    const bare = { ...current, extensions: [], guardrails: [] };
    const { services } = scratch;
    const run = new Run(services, journal, bare, { listeners: new Set(), ownership: services.ownership });
    try {
      return (await replayAll(run)) ?? (await dryRunChildren(store, run));
    } finally {
      for (const replay of run.replays.values()) replay.drop();
      run.end();
      await journal.abandon(new Error("The dry run is over."));
    }
  } finally {
    await scratch.close();
  }
}

function lacksTool({ tools }: Agent, call: Call): boolean {
  return call.kind === "tool" && !call.parent && !tools.some(({ name }) => name === call.name);
}

/** Runs each open workflow until it has made every call in its log again, or has diverged. */
async function replayAll(run: Run): Promise<string | undefined> {
  const workflows = Object.values(run.state.calls).filter(isWorkflow);
  let failure: string | undefined;
  for (const call of workflows) {
    void performCall(run, { type: "run", call }, new Stop()).then((drafts) => {
      for (const draft of drafts) if (draft.type === "run.failed") failure ??= draft.data.message.split(". Nothing")[0];
    });
  }
  const isBusy = ({ id }: Call) => run.replays.get(id)?.idle === false;
  const deadline = performance.now() + TIMEOUT_MS;
  do await sleep(1);
  while (!failure && workflows.some(isBusy) && performance.now() < deadline);
  const stuck = workflows.find(isBusy);
  return failure ? `${failure}.` : stuck && `The workflow ${stuck.name} did not catch up with its log in 10 seconds.`;
}

/** Only the replayed code knows which agent each child would now be given. */
async function dryRunChildren(store: Store, { state, replays, journal }: Run): Promise<string | undefined> {
  for (const { id, parent = "", wait } of Object.values(state.calls)) {
    if (wait?.kind !== "child") continue;
    const spawn = (await replays.get(parent)?.issued(id))?.spawn;
    const child = await store.find(journal.row.tenant, { name: wait.name ?? "" });
    const reason = spawn && child && (await dryRun(store, child, spawn.agent));
    if (reason) return `In its subagent ${wait.name}: ${reason}`;
  }
  return undefined;
}
