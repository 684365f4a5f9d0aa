// A subagent is steered, stopped and answered only while it works, and under the rights of the session at its tree's root.

import { PerdureError } from "../core/errors.ts";
import { Log } from "../runtime/log.ts";
import type { SessionRow, Store } from "../store/store.ts";

/** The root of a session's tree, and the ids of the waits that lead from there down to the session. */
export async function routeFromRoot(store: Store, row: SessionRow): Promise<{ root: string; waits: string[] }> {
  if (!row.parent) return { root: row.name, waits: [] };
  const parent = await store.find(row.tenant, { id: row.parent });
  const calls = parent ? Object.values((await new Log(store, parent).load()).state.calls) : [];
  const wait = calls.find(({ wait }) => wait?.kind === "child" && wait.name === row.name)?.wait;
  if (!parent || !wait) {
    throw new PerdureError("invalid-session", `The subagent ${row.name} has ended. Write to its parent instead.`);
  }
  const { root, waits } = await routeFromRoot(store, parent);
  return { root, waits: [...waits, wait.id] };
}
