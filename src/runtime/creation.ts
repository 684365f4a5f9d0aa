import { randomBytes, randomUUID } from "node:crypto";
import { PerdureError } from "../core/errors.ts";
import { type Draft, draft, type EventData, FORMAT } from "../core/events.ts";
import { encodeEvent } from "../store/chain.ts";
import type { NewSession, StoredEvent } from "../store/store.ts";

const MAX_NAME = 128;

export const randomKey = () => randomBytes(16).toString("hex");

/** Validates a name and normalises it to NFC, since systems compose accents differently. */
export function sessionName(given: string, what = "session", most = MAX_NAME): string {
  const name = typeof given === "string" ? given.normalize("NFC") : "";
  if (/^[\p{L}\p{M}\p{N}_-]+$/u.test(name) && name.length <= most) return name;
  const remedy = `Use 1 to ${most} letters, digits, "-" and "_".`;
  throw new PerdureError("invalid-name", `${JSON.stringify(name.slice(0, most))} cannot name a ${what}. ${remedy}`);
}

/** Appends events to a hash chain that is not stored yet. */
export function extendChain(chain: StoredEvent[], drafts: Draft[], time: number): StoredEvent[] {
  for (const draft of drafts)
    chain.push(encodeEvent({ seq: chain.length + 1, time, ...draft }, chain.at(-1)?.hash ?? ""));
  return chain;
}

export function newSession(
  { agent, ...location }: Pick<NewSession, "tenant" | "name" | "parent" | "workspace"> & { agent: string },
  time: number,
  origin: Omit<EventData["session.created"], "format"> = { key: randomKey() },
  more: Draft[] = [],
): NewSession {
  const events = extendChain([], [draft("session.created", { format: FORMAT, ...origin }), ...more], time);
  return { ...location, id: randomUUID(), events, index: { agent, state: "idle", summary: "" } };
}
