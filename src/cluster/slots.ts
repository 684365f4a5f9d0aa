import { randomUUID } from "node:crypto";
import { PerdureError } from "../core/errors.ts";
import type { SessionKey, Store } from "../store/store.ts";

const SLOTS = "cluster.slots";
/** How long a slot is kept for a worker that has yet to claim its session. */
const CLAIM_MS = 10_000;

interface Slot {
  ticket: string;
  session: string;
  since: number;
}

/**
 * Takes one of a tenant's `limit` concurrency slots across the fleet, and returns a function that frees it. A dead worker's slot
 * needs no lease of its own: it is void once nobody holds its session.
 */
export async function takeSlot(store: Store, { tenant, id }: SessionKey, limit: number): Promise<() => Promise<void>> {
  const ticket = randomUUID();
  const isLive = async ({ session, since }: Slot) =>
    Date.now() - since < CLAIM_MS || (await store.find(tenant, { id: session }))?.held;
  await change(store, tenant, async (slots) => {
    const isAlive = slots.length < limit ? undefined : await Promise.all(slots.map(isLive));
    const taken = slots.filter((_, at) => !isAlive || isAlive[at]);
    // Processes that race for one session, or take over a dead worker's, share one slot.
    const others = new Set(taken.map(({ session }) => session).filter((session) => session !== id));
    if (others.size < limit) return [...taken, { ticket, session: id, since: Date.now() }];
    throw new PerdureError("quota-concurrency", `The tenant has ${limit} sessions running. This one waits its turn.`);
  });
  return () => change(store, tenant, async (slots) => slots.filter((slot) => slot.ticket !== ticket)).catch(() => {});
}

async function change({ documents }: Store, tenant: string, edit: (slots: Slot[]) => Promise<Slot[]>): Promise<void> {
  for (;;) {
    const stored = await documents.get(tenant, SLOTS);
    const slots = await edit(JSON.parse(stored ?? "[]"));
    if (await documents.swap(tenant, SLOTS, stored, JSON.stringify(slots))) return;
  }
}
