import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { encodeEvent } from "../../store/chain.ts";
import type { Commit, NewSession, SessionKey, Store, StoredEvent } from "../../store/store.ts";

export type Cases = Record<string, (store: Store, peer: Store) => Promise<void>>;

/** Text that databases are known to mangle or obey. */
export const AWKWARD = "a\0b\x01\x02 '\"\\%_ $1 ? é\u2028😀";
export const LARGE = "large ".repeat(20_000);
export const INDEX = { agent: "ops", state: "idle", summary: "{}" } as const;

export const keyFor = (id: string, tenant = "acme"): SessionKey => ({ tenant, id });

export function note(seq: number, text?: string, time = 1000 + seq): StoredEvent {
  const content = text === undefined ? undefined : [{ type: "text" as const, text }];
  return encodeEvent({ seq, time, type: "note.added", data: {}, content }, "");
}

export function sample(id: string, fields: Partial<NewSession> = {}): NewSession {
  return { ...keyFor(id), name: `name-${id}`, index: INDEX, events: [note(1)], ...fields };
}

/** Creates a session and takes it. */
export async function own(store: Store, id: string, fields: Partial<NewSession> = {}) {
  const session = keyFor(id, fields.tenant);
  assert.equal(await store.create([sample(id, fields)]), true);
  const claim = await store.claim(session);
  assert.ok(claim);
  const commit = (change: Partial<Commit>) => store.commit({ session, epoch: claim.epoch, events: [], ...change });
  return { session, epoch: claim.epoch, commit };
}

export const ids = async (rows: Promise<SessionKey[]>) => (await rows).map(({ id }) => id);

export async function eventually(condition: () => unknown): Promise<void> {
  for (const deadline = Date.now() + 30_000; !(await condition()); await sleep(10)) {
    assert.ok(Date.now() < deadline, `This never came true: ${condition}`);
  }
}
