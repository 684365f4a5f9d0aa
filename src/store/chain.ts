import { hash, randomBytes } from "node:crypto";
import { PerdureError } from "../core/errors.ts";
import { type Event, FORMAT, isEventType } from "../core/events.ts";
import type { SessionKey, Store, StoredEvent } from "./store.ts";

const SALT_LENGTH = 24;
let salts = "";

/** Generated in bulk, since a call for random bytes costs more than the hash that they go into. */
function nextSalt(): string {
  if (!salts) salts = randomBytes(SALT_LENGTH * 128).toString("hex");
  const salt = salts.slice(0, SALT_LENGTH);
  salts = salts.slice(SALT_LENGTH);
  return salt;
}

/** The content's salted digest. The salt goes with the content, so what was erased cannot be guessed. */
export function digestOf({ content, seal = "" }: Pick<StoredEvent, "content" | "seal">): string {
  return content === undefined ? seal : hash("sha256", seal + content);
}

/** The hash that an event must have, after one whose hash is `previous`. The first event follows `""`. */
export function chainHash(previous: string, event: Omit<StoredEvent, "hash">): string {
  return hash("sha256", `${previous}\n${event.seq}\n${event.time}\n${event.type}\n${event.data}\n${digestOf(event)}`);
}

export function encodeEvent({ seq, time, type, data, content }: Event, previous: string): StoredEvent {
  const stored: StoredEvent = { seq, time, type, data: JSON.stringify(data), hash: "" };
  if (content) {
    stored.content = JSON.stringify(content);
    stored.seal = nextSalt();
  }
  stored.hash = chainHash(previous, stored);
  return stored;
}

/** The placeholder for erased content. */
export const ERASED = '[{"type":"text","text":"[erased]"}]';

export function decodeEvent({ seq, time, type, data, content, seal }: StoredEvent): Event {
  const event = { seq, time, type, data: JSON.parse(data) } as Event;
  if (content !== undefined || seal) event.content = JSON.parse(content ?? ERASED);
  return checkFormat(event);
}

type ParsedRead = (session: SessionKey, after: number, limit: number) => Promise<Event[]>;

/** Fast paths for reading decoded events. They are not methods, since those would bypass a wrapper that overrides `read`. */
export const parsedReads = new WeakMap<Store["read"], ParsedRead>();

/** Up to `limit` events after `seq`, for a reader that has no use for their hashes. */
export async function readEvents(store: Store, session: SessionKey, seq: number, limit: number): Promise<Event[]> {
  const readParsed = parsedReads.get(store.read);
  if (readParsed) return (await readParsed.call(store, session, seq, limit)).map(checkFormat);
  return (await store.read(session, seq, limit)).map(decodeEvent);
}

function checkFormat(event: Event): Event {
  const { seq, type } = event;
  if (!isEventType(type)) throw newerFormat(`Event ${seq} has the unknown type "${type}"`);
  if (event.type === "session.created" && event.data.format > FORMAT) {
    throw newerFormat(`The session has format ${event.data.format}, and this version reads up to ${FORMAT}`);
  }
  return event;
}

function newerFormat(cause: string): PerdureError {
  return new PerdureError("newer-format", `${cause}. A newer Perdure wrote it: upgrade to open it.`);
}
