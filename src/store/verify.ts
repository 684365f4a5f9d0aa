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
  const verdict: ChainCheck = { events: 0, erased: 0, head: "" };
  for await (const event of eventsOf(store, session)) {
    const seq = verdict.events + 1;
    if (event.seq !== seq || event.hash !== chainHash(verdict.head, event)) return { ...verdict, brokenAt: seq };
    verdict.events = seq;
    verdict.head = event.hash;
    if (event.seal && event.content === undefined) verdict.erased++;
  }
  return verdict.events === 0 ? { ...verdict, brokenAt: 1 } : verdict;
}
