import type { SessionKey, SessionQuery, SessionRow, Store, StoredEvent } from "./store.ts";

const PAGE = 200;

/** A log's events, a page at a time, so that a long one need not fit in memory. */
export async function* eventsOf(store: Store, session: SessionKey, after = 0): AsyncGenerator<StoredEvent> {
  for (let page = await store.read(session, after, PAGE); page.length > 0; ) {
    yield* page;
    page = await store.read(session, page.at(-1)?.seq ?? 0, PAGE);
  }
}

/** Every session that matches, newest first. */
export async function* sessionsOf(store: Store, query: Omit<SessionQuery, "limit">) {
  for (let page = await store.list({ ...query, limit: PAGE }); page.length > 0; ) {
    yield* page;
    page = await store.list({ ...query, limit: PAGE, before: page.at(-1) });
  }
}

/** A session and its descendants, each before its children. */
export async function treeOf(store: Store, root: SessionRow): Promise<SessionRow[]> {
  const tree = [root];
  for (const { tenant, id } of tree)
    for await (const child of sessionsOf(store, { tenant, parent: id })) tree.push(child);
  return tree;
}
