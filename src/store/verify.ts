import { chainHash } from "./chain.ts";
import type { SessionRow, Store } from "./store.ts";
import { eventsOf } from "./walk.ts";

export interface ChainCheck {
  events: number;
  erased: number;
  /** The last valid hash. Kept elsewhere, it shows later that the log was neither truncated nor rewritten. */
  head: string;
  /** The first event that is missing, or is not as it was written. */
  brokenAt?: number;
}

/** Checks a log against its hash chain. */
export async function verify(store: Store, session: SessionRow): Promise<ChainCheck> {
  const check: ChainCheck = { events: 0, erased: 0, head: "" };
  for await (const event of eventsOf(store, session)) {
    const seq = check.events + 1;
    if (event.seq !== seq || event.hash !== chainHash(check.head, event)) return { ...check, brokenAt: seq };
    check.events = seq;
    check.head = event.hash;
    if (event.seal && event.content === undefined) check.erased++;
  }
  return check.events === 0 ? { ...check, brokenAt: 1 } : check;
}
