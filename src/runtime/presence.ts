// Tracks whether a person who can answer questions is following a session in this process.

import type { SessionKey, Store } from "../store/store.ts";

const followers = new WeakMap<Store, SessionKey[]>();

/** Returns a function that ends the presence. */
export function markPresent(store: Store, { tenant, id }: SessionKey): () => void {
  const own = { tenant, id };
  followers.set(store, [...(followers.get(store) ?? []), own]);
  return () => followers.set(store, followers.get(store)?.filter((one) => one !== own) ?? []);
}

export const isAttended = (store: Store, session: SessionKey) =>
  Boolean(followers.get(store)?.some(({ tenant, id }) => tenant === session.tenant && id === session.id));
