// Which user owns each session. Two documents record it: one keyed by session, and one by user, for listing without a scan.

import { hash } from "node:crypto";
import { foldCase } from "./rows.ts";
import type { Documents, NewSession, SessionKey, SessionQuery, SessionRow, Store } from "./store.ts";

const ownerKey = (id: string) => `owner/${id}`;
const ownedPrefix = (user: string) => `owned/${hash("sha256", user).slice(0, 32)}/`;

export async function ownerOf(documents: Documents, { tenant, id }: SessionKey): Promise<string | undefined> {
  const stored = await documents.get(tenant, ownerKey(id));
  return stored && JSON.parse(stored);
}

/** A subagent's session has the owner of its root session. */
export const rootOwner = async (store: Store, row: SessionRow) => ownerOf(store.documents, await rootOf(store, row));

export async function rootOf(store: Store, row: SessionRow): Promise<SessionRow> {
  const parent = row.parent && (await store.find(row.tenant, { id: row.parent }));
  return parent ? rootOf(store, parent) : row;
}

/** The owner of each of a tenant's sessions that has one, by the session's id. */
export async function allOwners(documents: Documents, tenant: string): Promise<Map<string, string>> {
  const prefix = ownerKey("");
  return new Map(
    (await documents.list(tenant, prefix)).map(({ key, value }) => [key.slice(prefix.length), JSON.parse(value)]),
  );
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

/** The ids of a user's sessions. After a crash, an id may have no session. */
export async function ownedIds(documents: Documents, tenant: string, user: string): Promise<string[]> {
  const prefix = ownedPrefix(user);
  return (await documents.list(tenant, prefix)).map(({ key }) => key.slice(prefix.length));
}

/** As `store.list`, reading only one user's sessions. */
export async function listOwned(
  store: Store,
  user: string,
  query: SessionQuery & { tenant: string },
): Promise<SessionRow[]> {
  const { tenant, before, limit } = query;
  const ids = await ownedIds(store.documents, tenant, user);
  const rows = await Promise.all(ids.map((id) => store.find(tenant, { id })));
  return rows
    .flatMap((row) => (row && matches(row, query) && (!before || newestFirst(before, row) < 0) ? row : []))
    .sort(newestFirst)
    .slice(0, limit);
}

const newestFirst = (a: Pick<SessionRow, "updatedAt" | "id">, b: SessionRow) =>
  b.updatedAt - a.updatedAt || Number(a.id < b.id) - Number(a.id > b.id);

function matches(row: SessionRow, query: SessionQuery): boolean {
  const fields = { ...row, ...row.index };
  const equal = ["workspace", "agent", "state", "error", "archived"] as const;
  const search = foldCase(query.search ?? "");
  return (
    equal.every((name) => query[name] === undefined || query[name] === fields[name]) &&
    (!query.failed || row.index.error !== undefined) &&
    [row.name, row.index.title ?? ""].some((text) => foldCase(text).includes(search))
  );
}
