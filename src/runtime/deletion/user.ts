// Finds and deletes everything stored about one user.

import { dataOf } from "../../core/content.ts";
import { PerdureError } from "../../core/errors.ts";
import type { Draft } from "../../core/events.ts";
import { decodeEvent } from "../../store/chain.ts";
import { removeFromUsage, removeTokens } from "../../store/leftovers.ts";
import { allOwners, ownedIds, removeOwner } from "../../store/session-owners.ts";
import type { SessionRow, Store } from "../../store/store.ts";
import { eventsOf, sessionsOf } from "../../store/walk.ts";
import { SCHEDULE_AGENT } from "../schedules.ts";
import { type DeleteOptions, type Deletion, deleteSessions } from "./delete.ts";
import { removeUserMemory } from "./memory.ts";

export interface UserKey {
  tenant: string;
  user: string;
}

/** The sessions that the user owns, and those with no owner that the user began. */
export async function sessionsOfUser(store: Store, { tenant, user }: UserKey): Promise<SessionRow[]> {
  if (typeof user !== "string" || !user) throw new PerdureError("invalid-option", "Give the user's id, as text.");
  const owners = await allOwners(store.documents, tenant);
  const found: SessionRow[] = [];
  for await (const row of sessionsOf(store, { tenant, parent: null })) {
    if (row.index.agent !== SCHEDULE_AGENT && (owners.get(row.id) ?? (await firstSender(store, row))) === user)
      found.push(row);
  }
  return found;
}

/** Deletes those sessions, the user's memory and tokens, and the schedules that they set for any session. */
export async function deleteUser(
  store: Store,
  key: UserKey,
  rows: SessionRow[],
  options: DeleteOptions,
): Promise<Deletion> {
  const { tenant, user } = key;
  for await (const schedule of sessionsOf(store, { tenant, agent: SCHEDULE_AGENT })) {
    if ((await setterOf(store, schedule)) === user) await store.remove(schedule);
  }
  const deletion = await deleteSessions(store, rows, options);
  // After the sessions, since a running one could save more.
  removeUserMemory(options.home, tenant, user);
  await removeFromUsage(store.documents, tenant, user);
  for (const id of await ownedIds(store.documents, tenant, user)) {
    if (!(await store.find(tenant, { id }))) await removeOwner(store.documents, { tenant, id }, user);
  }
  // Last, so that a user can repeat a deletion of their own that was cut short.
  if (await removeTokens(store.documents, tenant, user))
    deletion.kept.push({ kind: "token", message: `An admin token of ${user}. List the tokens, and revoke it.` });
  return deletion;
}

async function* entriesOf(store: Store, row: SessionRow, types: string[]): AsyncGenerator<Draft> {
  // Read the inbox first, so that an entry which is moving to the log shows in at least one of them.
  const unread: Draft[] = (await store.inbox(row)).map(({ body }) => JSON.parse(body));
  for await (const event of eventsOf(store, row)) if (types.includes(event.type)) yield decodeEvent(event);
  yield* unread.filter(({ type }) => types.includes(type));
}

async function firstSender(store: Store, row: SessionRow): Promise<string | undefined> {
  for await (const { data } of entriesOf(store, row, ["message.received", "order.received"])) return Object(data).by;
  return undefined;
}

async function setterOf(store: Store, schedule: SessionRow): Promise<string | undefined> {
  let latest: Draft | undefined;
  for await (const signal of entriesOf(store, schedule, ["signal.received"])) latest = signal;
  return Object(dataOf(latest?.content)).plan?.entry.data.by;
}
