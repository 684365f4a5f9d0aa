// The documents that are kept about one session. A feature that adds one lists it here, so that deletion finds it.

import { ownerOf, removeOwner } from "./session-owners.ts";
import type { Documents, SessionKey, SessionRow } from "./store.ts";

const SERVER = "$server";

/** Under its tenant's documents: the results of a session that guardrails have yet to judge. */
export const unjudgedPrefix = ({ id }: SessionKey) => `unjudged/${id}/`;

const keysOf = ({ tenant, id }: SessionKey) =>
  [
    [tenant, `telemetry/${id}`],
    [tenant, `dream/${id}`],
    ["", `usage/session/${id}/${tenant}`],
    [SERVER, `notify-cursor/${id}`],
    [SERVER, `rights/${id}`],
    [SERVER, `daemon/${id}`],
  ] as const;

/** Notifications that have yet to be delivered quote answers and calls. */
export async function removeNotifications(documents: Documents, { tenant, name }: SessionRow): Promise<void> {
  for (const { key, value } of await documents.list(SERVER, "notify-pending/")) {
    const { data } = JSON.parse(JSON.parse(value).body);
    if (data.tenant === tenant && data.session === name) await remove(documents, SERVER, key);
  }
}

export async function removeUnjudged(documents: Documents, session: SessionKey): Promise<void> {
  for (const { key } of await documents.list(session.tenant, unjudgedPrefix(session)))
    await remove(documents, session.tenant, key);
}

/** These hold no content, and one of them limits the session's rights, so they go only once it has. */
export async function removeBookkeeping(documents: Documents, session: SessionKey): Promise<void> {
  for (const [owner, key] of keysOf(session)) await remove(documents, owner, key);
  const user = await ownerOf(documents, session);
  if (user !== undefined) await removeOwner(documents, session, user);
}

/** What a user used stays in their tenant's totals, under no name. */
export async function removeFromUsage(documents: Documents, tenant: string, user: string): Promise<void> {
  const totals = [...(await documents.list("", "usage/day/")), ...(await documents.list("", "usage/by-session/"))];
  for (const { key } of totals) {
    for (let stored = await documents.get("", key); stored; stored = await documents.get("", key)) {
      const day: { value: { tenant: string; user?: string }[] } = JSON.parse(stored);
      const theirs = day.value.filter((cell) => cell.tenant === tenant && cell.user === user);
      if (!theirs.length) break;
      for (const cell of theirs) cell.user = undefined;
      await documents.swap("", key, stored, JSON.stringify(day));
    }
  }
}

async function remove(documents: Documents, owner: string, key: string): Promise<void> {
  for (let value = await documents.get(owner, key); value !== undefined; value = await documents.get(owner, key))
    await documents.swap(owner, key, value, undefined);
}
