// A session and its children as JSON Lines: a header, then each session with its events and inbox, then a trailer.

import { createHash } from "node:crypto";
import { messageOf, PerdureError } from "../core/errors.ts";
import type { Draft, Event } from "../core/events.ts";
import { chainHash, decodeEvent, encodeEvent } from "../store/chain.ts";
import { AT_ONCE } from "../store/rows.ts";
import type { NewSession, SessionRow, Store, StoredEvent } from "../store/store.ts";
import { eventsOf, treeOf } from "../store/walk.ts";
import { CONTENT_SHAPE, DATA_SHAPES, isObject, matching, maybe, number, oneOf, shape, text } from "./event-shapes.ts";

const VERSION = 1;

/** Some readers take these for the end of a line, and some terminals obey them. */
const UNSAFE = /[\u007f-\u009f\u2028\u2029]/g;

const NAME = matching(/^[\p{L}\p{M}\p{N}_-]{1,200}$/u);
/** An id becomes part of a path, such as that of the session's receipts. */
const ID = matching(/^\w[\w.:-]{0,199}$/);
const isDraft = (value: unknown) => {
  const { type, data, content } = text(value) ? JSON.parse(value as string) : ({} as Draft);
  return SENDABLE.includes(type) && DATA_SHAPES[type as Draft["type"]](data) && maybe(CONTENT_SHAPE)(content);
};
/** The events that reach a log through its inbox. */
const SENDABLE = [
  "message.received",
  "order.received",
  "signal.received",
  "interrupt.received",
  "compaction.requested",
  "wait.answered",
  "record",
];

const SESSION_SHAPE = shape({
  id: ID,
  name: matching(/^\P{Cc}{1,500}$/u),
  parent: maybe(ID),
  wakeAt: maybe(number),
  index: shape({
    agent: text,
    state: oneOf("idle", "waiting", "suspended"),
    title: maybe(text),
    error: maybe(text),
    summary: text,
  }),
});
const ENVELOPE_SHAPE = shape({ seq: number, time: number, type: text, data: isObject, hash: text });
const ENTRY_SHAPE = shape({ key: text, body: maybe(isDraft) });

export type Lines = string | Iterable<string> | AsyncIterable<string>;

/** The lines of a session's export, with no line ends. */
export async function* exportSession(store: Store, root: SessionRow): AsyncGenerator<string> {
  const digest = createHash("sha256");
  for await (const record of recordsOf(store, root)) {
    const line = JSON.stringify(record);
    digest.update(line);
    yield line.replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
  }
  yield JSON.stringify({ end: digest.digest("hex") });
}

async function* recordsOf(store: Store, root: SessionRow): AsyncGenerator<object> {
  yield { perdure: "export", version: VERSION };
  for (const row of await treeOf(store, root)) {
    const { id, name, wakeAt, index } = row;
    yield { session: { id, name, parent: row === root ? undefined : row.parent, wakeAt, index } };
    // An owner may be moving entries into the log, so the inbox counts only if the log stood still while it was read.
    let entries: object[];
    let head = 0;
    do {
      for await (const { data, content, ...envelope } of eventsOf(store, row, head)) {
        head = envelope.seq;
        yield { ...envelope, data: JSON.parse(data), content: content && JSON.parse(content) };
      }
      entries = [...(await store.takenKeys(row)).map((key) => ({ key })), ...(await store.inbox(row))];
    } while ((await store.read(row, head, 1)).length > 0);
    for (const inbox of entries) yield { inbox };
  }
}

/** Stores all of an export or none of it, and gives the session's name. Its workspace does not come with it. */
export async function importSession(
  store: Store,
  lines: Lines,
  options: { tenant: string; name?: string; now: number },
) {
  const { tenant, now } = options;
  const sessions = await readSessions(lines, tenant);
  const [root] = sessions;
  if (!root) throw damaged("it holds no session");
  root.name = options.name ?? root.name;
  if (!NAME(root.name)) {
    throw new PerdureError("invalid-name", `"${root.name}" cannot name a session. Use letters, digits, - and _.`);
  }
  for (const session of sessions) {
    const last = session.events.at(-1);
    if (!last) throw damaged(`the session "${session.name}" has no events`);
    session.events.push(encodeEvent({ seq: last.seq + 1, time: now, type: "session.imported", data: {} }, last.hash));
    session.inbox = session.inbox?.filter(({ body }) => body === undefined || !isGrant(JSON.parse(body)));
    if (session.inbox?.some(({ body }) => body !== undefined)) session.wakeAt = AT_ONCE;
  }
  if (await store.create(sessions)) return root.name;

  // Two copies would share their idempotency keys, and so mistake each other's effects for their own.
  const original = await store.find(tenant, { id: root.id });
  const cause = original
    ? `This store already has that session, as "${original.name}". For a copy that goes its own way, fork it.`
    : `The name "${root.name}" is taken. Import the session under another.`;
  throw new PerdureError("name-taken", `${cause} Nothing was stored.`);
}

/** What a stranger allowed counts for nothing here, also if it had not reached the log yet. */
function isGrant({ type, data }: Draft): boolean {
  return (type === "wait.answered" && ["approve", "retry"].includes(data.answer)) || type === "record";
}

async function readSessions(lines: Lines, tenant: string): Promise<NewSession[]> {
  const sessions: NewSession[] = [];
  const digest = createHash("sha256");
  let stage = "header";
  let place = 0;
  for await (const line of typeof lines === "string" ? lines.split("\n") : lines) {
    place++;
    // `trim` also takes off a byte order mark and a carriage return.
    if (!line.trim()) continue;
    try {
      if (line.includes("\0")) throw new Error("is UTF-16 or binary, where an export is UTF-8");
      if (stage === "ended") throw new Error("comes after the export's end");
      const record = parseLine(line.trim());
      if (stage === "header") checkHeader(record);
      else if (!("end" in record)) addRecord(sessions, record, tenant);
      else if (record.end !== digest.copy().digest("hex")) throw new Error("shows that lines were changed or removed");
      stage = "end" in record ? "ended" : "body";
      digest.update(JSON.stringify(record));
    } catch (error) {
      throw error instanceof PerdureError ? error : damaged(`line ${place} ${messageOf(error)}`);
    }
  }
  if (stage !== "ended") throw damaged(stage === "header" ? "it is empty" : `it is cut short, after line ${place}`);
  return sessions;
}

function parseLine(line: string): Record<string, unknown> {
  try {
    return Object(JSON.parse(line));
  } catch {
    throw new Error("is cut short, or is not JSON");
  }
}

function checkHeader({ perdure, version }: Record<string, unknown>): void {
  if (perdure !== "export" || typeof version !== "number") throw new Error("is not the header of a Perdure export");
  if (version > VERSION) {
    const cause = `The export has version ${version}, and this Perdure reads up to ${VERSION}`;
    throw new PerdureError("newer-format", `${cause}. Upgrade to import it.`);
  }
}

function addRecord(sessions: NewSession[], record: Record<string, unknown>, tenant: string): void {
  const current = sessions.at(-1);
  if (SESSION_SHAPE(record.session)) {
    const { id, name, parent, wakeAt, index } = record.session as NewSession;
    const belongs = current ? sessions.some((other) => other.id === parent) : parent === undefined;
    if (!belongs) throw new Error("has a session that is outside the export's tree");
    sessions.push({ tenant, id, name, parent, wakeAt, index, events: [], inbox: [] });
  } else if (current && ENTRY_SHAPE(record.inbox)) current.inbox?.push(record.inbox as { key: string });
  else if (current && ENVELOPE_SHAPE(record)) current.events.push(checkedEvent(record, current.events.at(-1)));
  else throw new Error("is not a well-formed session, event or inbox entry");
}

function checkedEvent(record: object, previous: StoredEvent | undefined): StoredEvent {
  const { seq, time, type, data, content, seal, hash } = record as Event & Pick<StoredEvent, "seal" | "hash">;
  const event = { seq, time, type, data: JSON.stringify(data), content: JSON.stringify(content), seal, hash };
  if (seq !== (previous?.seq ?? 0) + 1) throw new Error(`has event ${seq} out of order`);
  if (hash !== chainHash(previous?.hash ?? "", event))
    throw new Error(`has event ${seq}, which does not match its hash`);
  // Refuses a type or a format that is newer than this code.
  decodeEvent(event);
  const isSound =
    DATA_SHAPES[type](data) &&
    maybe(CONTENT_SHAPE)(content) &&
    maybe(matching(/^(?:[0-9a-f]{2})+$/))(seal) &&
    (type === "session.created") === (seq === 1);
  if (!isSound) throw new Error(`has a malformed ${type} event`);
  return event;
}

const damaged = (cause: string) =>
  new PerdureError("invalid-export", `The export is damaged: ${cause}. Nothing was stored. Export the session again.`);
