import { PerdureError } from "../core/errors.ts";
import { digestOf } from "./chain.ts";
import type { SessionRow, Store } from "./store.ts";
import { eventsOf, sessionsOf, treeOf } from "./walk.ts";

/** Erases the content of some events. The session must be idle, since open work might still need it. */
export function eraseEvents(store: Store, session: SessionRow, seqs: number[]): Promise<void> {
  return withClaim(store, session, async (row) => {
    if (row.index.state !== "idle") throw refusal(`"${row.name}" has unfinished work. Finish or interrupt it first.`);
    const erasures = [];
    for (const seq of seqs) {
      const [event] = await store.read(row, seq - 1, 1);
      if (event?.seq !== seq || !event.seal) throw refusal(`"${row.name}" has no event ${seq} with content.`);
      if (event.type === "config.changed") {
        throw refusal(`Event ${seq} holds the instructions and tools, which go only with the whole session.`);
      }
      erasures.push({ seq, digest: digestOf(event) });
    }
    await store.erase(row, erasures);
    // The title quotes the first message.
    for await (const { type, seq } of eventsOf(store, row)) {
      if (type === "message.received") return seqs.includes(seq) ? { ...row.index, title: undefined } : undefined;
    }
    return undefined;
  });
}

/**
 * Removes a session and its descendants, children first so that a crash leaves no orphan.
 * `first` runs while no process can claim them. Returns their rows.
 */
export async function eraseSession(
  store: Store,
  session: SessionRow,
  first: (tree: SessionRow[]) => Promise<void>,
): Promise<SessionRow[]> {
  if (session.parent) throw refusal(`"${session.name}" is a subagent's session, which goes only with its parent.`);
  const claim = await store.claim(session);
  if (!claim) throw busy(session);
  try {
    const tree = await treeOf(store, session);
    await first(tree);
    await store.attachments?.clear(session);
    for (const row of tree.toReversed()) await store.remove(row);
    return tree;
  } catch (error) {
    await store.abandon(session, claim.epoch);
    throw error;
  }
}

/** The sessions with no activity since a given time. */
export async function* untouchedSince(store: Store, before: number, tenant?: string): AsyncGenerator<SessionRow> {
  for await (const old of sessionsOf(store, { tenant, parent: null, before: { updatedAt: before, id: "" } })) {
    // Read afresh, since it may have woken while the rest of its page was being erased.
    const row = await store.find(old.tenant, { id: old.id });
    if (row && row.updatedAt < before) yield row;
  }
}

/** Claims the session during `change`, which may return a new index, and keeps its wake time. */
async function withClaim(
  store: Store,
  session: SessionRow,
  change: (row: SessionRow) => Promise<SessionRow["index"] | undefined>,
): Promise<void> {
  const claim = await store.claim(session);
  if (!claim) throw busy(session);
  const row = (await store.find(session.tenant, { id: session.id })) ?? session;
  // A claim hides the old wake time. If another owner ran meanwhile, waking at once is the safe guess.
  const { wakeAt } = row.updatedAt === session.updatedAt ? session : row;
  let index: SessionRow["index"] | undefined;
  try {
    index = await change(row);
  } finally {
    await store.commit({ session, epoch: claim.epoch, events: [], index, release: { wakeAt } });
  }
}

const refusal = (cause: string) => new PerdureError("invalid-erasure", `${cause} Nothing was erased.`);

const busy = ({ name }: SessionRow) =>
  new PerdureError("session-busy", `Another process is running "${name}". Interrupt it, or wait, then try again.`);
