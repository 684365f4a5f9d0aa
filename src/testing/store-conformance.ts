import type { Store } from "../store/store.ts";
import { INBOX_CASES } from "./store-cases/inbox.ts";
import { LOG_CASES } from "./store-cases/log.ts";
import { PEER_CASES } from "./store-cases/peers.ts";
import type { Cases } from "./store-cases/samples.ts";
import { SESSION_CASES } from "./store-cases/sessions.ts";

/** One behaviour that every store must have. */
export interface StoreCase {
  name: string;
  /** It opens the store twice, as two processes would, so a store that lives in one process cannot pass it. */
  shared: boolean;
  /** Each call of `open` must give a new connection to one store, which starts empty. The case closes them. */
  run(open: () => Promise<Store>): Promise<void>;
}

function toCases(cases: Cases, shared: boolean): StoreCase[] {
  return Object.entries(cases).map(([name, check]) => ({
    name,
    shared,
    async run(open) {
      const store = await open();
      let peer = store;
      try {
        if (shared) peer = await open();
        await check(store, peer);
      } finally {
        await store.close();
        await peer.close();
      }
    },
  }));
}

/** What the runtime relies on in a store, as cases for any test runner. */
export const storeConformance: readonly StoreCase[] = [
  ...toCases({ ...SESSION_CASES, ...LOG_CASES, ...INBOX_CASES }, false),
  ...toCases(PEER_CASES, true),
];
