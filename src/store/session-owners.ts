// Whose each session is. Two documents say so: one by the session, and one by the user, for listing without a scan.

import { hash } from "node:crypto";
import type { Documents, NewSession, SessionKey, SessionRow, Store } from "./store.ts";

const ownerKey = (id: string) => `owner/${id}`;
const ownedPrefix = (user: string) => `owned/${hash("sha256", user).slice(0, 32)}/`;

export async function ownerOf(documents: Documents, { tenant, id }: SessionKey): Promise<string | undefined> {
  const stored = await documents.get(tenant, ownerKey(id));
  return stored && JSON.parse(stored);
}

/** As `store.create`. The owner is written first, so that no crash leaves a user's session without one. */
export async function createOwned(store: Store, session: NewSession, owner: string | undefined): Promise<boolean> {
  if (owner === undefined) return store.create([session]);
  const { tenant, id } = session;
  await Promise.all([
    store.documents.swap(tenant, ownedPrefix(owner) + id, undefined, "true"),
    store.documents.swap(tenant, ownerKey(id), undefined, JSON.stringify(owner)),
  ]);
  if (await store.create([session])) return true;
  await removeOwner(store.documents, session, owner);
  return false;
}

export async function removeOwner(documents: Documents, { tenant, id }: SessionKey, owner: string): Promise<void> {
  await documents.swap(tenant, ownerKey(id), JSON.stringify(owner), undefined);
  await documents.swap(tenant, ownedPrefix(owner) + id, "true", undefined);
}

/** The ids under a user's name. After a crash, one may have no session. */
export async function ownedIds(documents: Documents, tenant: string, user: string): Promise<string[]> {
  const prefix = ownedPrefix(user);
  return (await documents.list(tenant, prefix)).map(({ key }) => key.slice(prefix.length));
}

/** A user's sessions, in the order of `store.list`. */
export async function ownedBy(store: Store, tenant: string, user: string): Promise<SessionRow[]> {
  const rows = await Promise.all(
    (await ownedIds(store.documents, tenant, user)).map((id) => store.find(tenant, { id })),
  );
  return rows.flatMap((row) => row ?? []).sort((a, b) => b.updatedAt - a.updatedAt || (a.id < b.id ? 1 : -1));
}
