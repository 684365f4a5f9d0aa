import { textOf } from "../../core/content.ts";
import { callId } from "../../core/events.ts";
import { decodeEvent, ERASED } from "../../store/chain.ts";
import type { SessionRow, Store } from "../../store/store.ts";
import { eventsOf } from "../../store/walk.ts";

/** Something that a deletion left in place. */
export interface Kept {
  kind: "fork" | "schedule" | "workspace" | "memory" | "session" | "event" | "snapshots" | "name" | "file" | "token";
  /** What it is, and how to remove it. */
  message: string;
  /** The session that holds it. */
  session?: string;
  path?: string;
}

/** Where a session left data, according to its log. */
export interface Footprint {
  key: string;
  /** The event that set the key. Any other log with this event is a fork of this one. */
  origin?: { seq: number; hash: string };
  /** Its name, and those of the sessions that it was forked from. */
  names: string[];
  /** The idempotency keys of its calls to the memory tool. */
  memoryCalls: string[];
  /** The texts that people sent it. */
  userTexts: string[];
  /** A guardrail may have changed what they typed before it was logged. */
  maybeRewritten: boolean;
  hasSnapshots: boolean;
}

const FROM_PEOPLE = new Set(["message.received", "order.received", "wait.answered"]);

export async function footprintOf(store: Store, row: SessionRow): Promise<Footprint> {
  const found: Footprint = {
    key: "",
    names: [row.name],
    memoryCalls: [],
    userTexts: [],
    maybeRewritten: false,
    hasSnapshots: false,
  };
  for await (const stored of eventsOf(store, row)) {
    const event = decodeEvent(FROM_PEOPLE.has(stored.type) ? stored : { ...stored, content: ERASED });
    if (event.type === "session.created" || event.type === "session.forked") {
      Object.assign(found, { key: event.data.key, origin: { seq: stored.seq, hash: stored.hash }, memoryCalls: [] });
      if (event.type === "session.forked") found.names.push(event.data.session);
    }
    if (FROM_PEOPLE.has(event.type)) found.userTexts.push(textOf(event.content));
    if (event.type === "message.received" && event.data.verdict) found.maybeRewritten = true;
    if (event.type === "call.requested" && event.data.name === "memory")
      found.memoryCalls.push(`${found.key}-${callId(event.seq)}`);
    if (event.type === "record" && event.data.namespace.startsWith("history")) found.hasSnapshots = true;
  }
  for (const { body } of await store.inbox(row)) found.userTexts.push(textOf(JSON.parse(body).content));
  return found;
}
