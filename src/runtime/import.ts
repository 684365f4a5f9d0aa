import { createHash } from "node:crypto";
import { z } from "zod";
import { messageOf, PerdureError } from "../core/errors.ts";
import { type Draft, type Event, seqOf } from "../core/events.ts";
import { chainHash, decodeEvent, encodeEvent } from "../store/chain.ts";
import { AT_ONCE } from "../store/rows.ts";
import type { NewSession, Store, StoredEvent } from "../store/store.ts";
import { sessionName } from "./creation.ts";
import { fits, isWellFormed } from "./event-schemas.ts";
import { EXPORT_VERSION } from "./export.ts";

/** An id becomes part of a path, such as that of the session's receipts. */
const ID = z.string().regex(/^\w[\w.:-]{0,199}$/);
/** The events that reach a log through its inbox. */
const SENDABLE = [
  "message.received",
  "order.received",
  "signal.received",
  "interrupt.received",
  "compaction.requested",
  "wait.answered",
  "record",
  "note.added",
  "turn.started",
  "context.replaced",
];

const SESSION = z.object({
  id: ID,
  name: z.string().regex(/^\P{Cc}{1,500}$/u),
  parent: ID.optional(),
  wakeAt: z.number().optional(),
  index: z.object({
    agent: z.string(),
    state: z.enum(["idle", "waiting", "suspended"]),
    title: z.string().optional(),
    error: z.string().optional(),
    summary: z.string(),
  }),
});
const ENVELOPE = z.object({
  seq: z.number(),
  time: z.number(),
  type: z.string(),
  data: z.object({}),
  seal: z
    .string()
    .regex(/^(?:[0-9a-f]{2})+$/)
    .optional(),
  hash: z.string(),
});
const ENTRY = z.object({ key: z.string(), body: z.string().refine(isSendable).optional() });

function isSendable(body: string): boolean {
  const entry = parseLine(body) as Draft;
  return SENDABLE.includes(entry.type) && isWellFormed(entry);
}

export type Lines = string | Iterable<string> | AsyncIterable<string>;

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
  root.name = sessionName(options.name ?? root.name);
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

/** Approvals from another store are not trusted, including those still in the inbox. */
function isGrant({ type, data }: Draft): boolean {
  return (type === "wait.answered" && ["approve", "retry"].includes(data.answer)) || type === "record";
}

async function readSessions(lines: Lines, tenant: string): Promise<NewSession[]> {
  const sessions: NewSession[] = [];
  const digest = createHash("sha256");
  let stage = "header";
  let lineNumber = 0;
  for await (const line of typeof lines === "string" ? lines.split("\n") : lines) {
    lineNumber++;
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
      throw error instanceof PerdureError ? error : damaged(`line ${lineNumber} ${messageOf(error)}`);
    }
  }
  if (stage !== "ended")
    throw damaged(stage === "header" ? "it is empty" : `it is cut short, after line ${lineNumber}`);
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
  if (version > EXPORT_VERSION) {
    const cause = `The export has version ${version}, and this Perdure reads up to ${EXPORT_VERSION}`;
    throw new PerdureError("newer-format", `${cause}. Upgrade to import it.`);
  }
}

function addRecord(sessions: NewSession[], record: Record<string, unknown>, tenant: string): void {
  const current = sessions.at(-1);
  if (fits(SESSION, record.session)) {
    const { id, name, parent, wakeAt, index } = record.session as NewSession;
    const belongs = current ? sessions.some((other) => other.id === parent) : parent === undefined;
    if (!belongs) throw new Error("has a session that is outside the export's tree");
    sessions.push({ tenant, id, name, parent, wakeAt, index, events: [], inbox: [] });
  } else if (current && fits(ENTRY, record.inbox)) current.inbox?.push(record.inbox as { key: string });
  else if (current && fits(ENVELOPE, record)) current.events.push(checkedEvent(record, current.events.at(-1)));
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
  const isSound = isWellFormed({ type, data, content }) && (type === "session.created") === (seq === 1);
  const precedesItsParent = () => type === "call.requested" && seqOf(data.parent ?? "c0") >= seq;
  if (!isSound || precedesItsParent()) throw new Error(`has a malformed ${type} event`);
  return event;
}

const damaged = (cause: string) =>
  new PerdureError("invalid-export", `The export is damaged: ${cause}. Nothing was stored. Export the session again.`);
