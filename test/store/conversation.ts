import { text } from "../../src/core/content.ts";
import { type Draft, draft } from "../../src/core/events.ts";
import { encodeEvent } from "../../src/store/chain.ts";
import type { NewSession, StoredEvent } from "../../src/store/store.ts";

/** A session whose log is its creation and then `drafts`, rightly chained. */
export function logged(name: string, drafts: Draft[], fields: Partial<NewSession> = {}, time = Date.now()): NewSession {
  const events: StoredEvent[] = [];
  for (const next of [draft("session.created", { format: 1, key: name }), ...drafts]) {
    events.push(encodeEvent({ ...next, seq: events.length + 1, time }, events.at(-1)?.hash ?? ""));
  }
  const index = { agent: "ops", state: "idle", summary: "{}" } as const;
  return { tenant: "default", id: `id${name}`, name, index, events, ...fields };
}

export const message = (words: string) => draft("message.received", {}, [text(words)]);
