// Tries new code on a session's log. There is no driver, so whatever the code asks for is logged in a copy, and never done.

import { setTimeout as sleep } from "node:timers/promises";
import type { Call } from "../core/state.ts";
import { reachable } from "../runtime/agents.ts";
import { performCall } from "../runtime/calls.ts";
import { Journal } from "../runtime/journal.ts";
import { Run } from "../runtime/run.ts";
import { open } from "../runtime/runtime.ts";
import type { SessionRow, Store } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import { Stop } from "../tools/stop.ts";

const PATIENCE_MS = 10_000;

/** Why the session could not go on with this agent. Nothing, if it could. */
export async function rehearse(store: Store, row: SessionRow, agent: Agent): Promise<string | undefined> {
  const scratch = await open({ store: ":memory:" });
  try {
    await scratch.store.create([{ ...row, events: await store.read(row, 0) }]);
    const claim = await scratch.store.claim(row);
    const journal = await new Journal(scratch.store, row, claim?.epoch ?? 0, scratch.host.clock).load();
    const { config, calls } = journal.state;
    const current = reachable(agent, config?.agent ?? agent.name);
    if (!current) return `It was handed to "${config?.agent}", which the new code cannot reach.`;
    const gone = Object.values(calls).find((call) => lacksTool(current, call));
    if (gone) return `Its call to ${gone.name} is open, and the new code has no such tool.`;

    // Extensions and guardrails have effects of their own.
    const run = new Run(scratch.host, journal, { ...current, extensions: [], guardrails: [] }, new Set());
    try {
      return await replayAll(run);
    } finally {
      for (const replay of run.replays.values()) replay.drop();
      run.end();
      await journal.abandon(new Error("The rehearsal is over."));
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
  const workflows = Object.values(run.state.calls).filter(({ recovery }) => recovery === "replay");
  let fault: string | undefined;
  for (const call of workflows) {
    void performCall(run, { type: "run", call }, new Stop()).then((drafts) => {
      for (const draft of drafts) if (draft.type === "run.failed") fault ??= draft.data.message.split(". Nothing")[0];
    });
  }
  const isBusy = ({ id }: Call) => run.replays.get(id)?.idle === false;
  const deadline = performance.now() + PATIENCE_MS;
  do await sleep(1);
  while (!fault && workflows.some(isBusy) && performance.now() < deadline);
  const stuck = workflows.find(isBusy);
  return fault ? `${fault}.` : stuck && `The workflow ${stuck.name} did not catch up with its log in 10 seconds.`;
}
