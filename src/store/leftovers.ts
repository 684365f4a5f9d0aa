// Per-session documents. A feature that adds one lists it here, so that deletion finds it.

import { ownerOf, removeOwner } from "./session-owners.ts";
import type { Documents, SessionKey, SessionRow } from "./store.ts";

const SERVER = "$server";

/** The key prefix of a session's tool results that guardrails have not checked yet. */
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

/** Undelivered notifications quote answers and calls. */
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

/** These hold no content, and one restricts the session's rights, so they are deleted after the session. */
export async function removeBookkeeping(documents: Documents, session: SessionKey): Promise<void> {
  for (const [owner, key] of keysOf(session)) await remove(documents, owner, key);
  const user = await ownerOf(documents, session);
  if (user !== undefined) await removeOwner(documents, session, user);
}

/** Keeps a user's usage in the tenant's totals, anonymised. */
export async function removeFromUsage(documents: Documents, tenant: string, user: string): Promise<void> {
  const totals = [...(await documents.list("", "usage/day/")), ...(await documents.list("", "usage/by-session/"))];
  for (const { key } of totals) {
    for (let stored = await documents.get("", key); stored; stored = await documents.get("", key)) {
      const day: { value: { tenant: string; user?: string }[] } = JSON.parse(stored);
      const userCells = day.value.filter((cell) => cell.tenant === tenant && cell.user === user);
      if (!userCells.length) break;
      for (const cell of userCells) cell.user = undefined;
      await documents.swap("", key, stored, JSON.stringify(day));
    }
  }
}

/** Removes a user's tokens, except admin tokens, which only an admin may revoke. Returns whether any of those is left. */
export async function removeTokens(documents: Documents, tenant: string, user: string): Promise<boolean> {
  let hasAdminToken = false;
  for (const { key, value } of await documents.list(SERVER, "token/")) {
    const token: { tenant: string; user?: string; scopes: string[] } = JSON.parse(value);
    if (token.tenant !== tenant || token.user !== user) continue;
    if (token.scopes.includes("admin")) hasAdminToken = true;
    else await remove(documents, SERVER, key);
  }
  return hasAdminToken;
}

async function remove(documents: Documents, owner: string, key: string): Promise<void> {
  for (let value = await documents.get(owner, key); value !== undefined; value = await documents.get(owner, key))
    await documents.swap(owner, key, value, undefined);
}
