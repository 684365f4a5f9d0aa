// A page of sessions, under filters that no index can answer. A request does a bounded amount of work, so a page may
// be short or empty and still have a `next`.

import { textOf } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import type { Status } from "../core/result.ts";
import { type HealthFilter, matchesHealth, mayMatchHealth } from "../runtime/health-filter.ts";
import { indexedStatus } from "../runtime/report.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { SessionQuery, SessionRow, Store, StoredEvent } from "../store/store.ts";

export interface SessionFilters extends HealthFilter {
  /** Only those last updated within these times, in milliseconds. Both ends are included. */
  since?: number;
  until?: number;
  /** Only those with this text in a message or a reply, in any letter case. */
  said?: string;
  /** The `next` of the page before. */
  cursor?: string;
}

interface Source {
  list(query: SessionQuery): Promise<SessionRow[]>;
  /** Asked before a log is searched, so that paging reveals nothing of what the caller may not read. */
  mayRead(row: SessionRow): Promise<boolean>;
}

export interface FoundRows {
  /** `excerpt` is the text around what `said` matched. */
  found: { row: SessionRow; excerpt?: string }[];
  next?: string;
}

/** What one request may spend. A row, an event and a kilobyte each cost 1, and opening a log costs `LOG_COST`. */
const BUDGET = 10_000;
const LOG_COST = 10;
const BATCH = 200;
const END_OF_TIME = 10 ** 15 - 1;

export async function findSessions(
  runtime: Runtime,
  source: Source,
  { failed, stuck, since = 0, until, said, cursor, limit, ...indexed }: SessionFilters & SessionQuery,
): Promise<FoundRows> {
  const [place, resumeId, resumeSeq] = splitCursor(cursor);
  let before = placeOf(place) ?? (until === undefined ? undefined : { updatedAt: until + 1, id: "" });
  const pattern = said?.trim() ? patternOf(said) : undefined;
  const size = stuck || pattern ? BATCH : limit + 1;
  const found: FoundRows["found"] = [];
  const budget = { left: BUDGET };
  const here = () => cursorOf({ updatedAt: before?.updatedAt ?? END_OF_TIME, id: before?.id || "0" });

  async function isWanted(row: SessionRow) {
    if (!failed && !stuck) return true;
    if (!mayMatchHealth(row, { failed, stuck })) return false;
    budget.left -= LOG_COST;
    return matchesHealth(row, await statusOfRow(runtime, row), { failed, stuck }, runtime.services.clock.now());
  }

  for (;;) {
    const rows = await source.list({ ...indexed, failed: failed && !stuck, before, limit: size });
    for (const row of rows) {
      if (row.updatedAt < since) return { found };
      if (found.length === limit || budget.left-- <= 0) return { found, next: here() };
      const wanted = await isWanted(row);
      if (wanted && !pattern) found.push({ row });
      if (wanted && pattern && (await source.mayRead(row))) {
        const after = row.id === resumeId ? resumeSeq : 0;
        const { excerpt, stoppedAt } = await searchLog(runtime.store, row, after, pattern, budget);
        if (stoppedAt) return { found, next: `${here()}.${row.id}.${stoppedAt}` };
        if (excerpt) found.push({ row, excerpt });
      }
      before = row;
    }
    if (rows.length < size) return { found };
  }
}

export const statusOfRow = async (runtime: Runtime, row: SessionRow): Promise<Status> =>
  indexedStatus(row) ?? runtime.attach(row.name, { tenant: row.tenant }).status();

/** Reads on from `after` until the text is found, the log ends or the budget is spent. */
async function searchLog(store: Store, row: SessionRow, after: number, pattern: RegExp, budget: { left: number }) {
  budget.left -= LOG_COST;
  for (let seq = after; ; ) {
    const events = await store.read(row, seq, BATCH);
    for (const { content = "" } of events) budget.left -= 1 + content.length / 1024;
    for (const event of events) {
      const excerpt = excerptOf(event, pattern);
      if (excerpt) return { excerpt };
      seq = event.seq;
    }
    if (events.length < BATCH) return {};
    if (budget.left <= 0) return { stoppedAt: seq };
  }
}

/** An erased event has no content. */
function excerptOf({ type, content }: StoredEvent, pattern: RegExp): string | undefined {
  if (!content || (type !== "message.received" && type !== "model.replied")) return undefined;
  const text = plain(textOf(JSON.parse(content)));
  const match = pattern.exec(text);
  if (!match) return undefined;
  const word = text.lastIndexOf(" ", match.index - 12) + 1;
  const start = Math.max(word, match.index - 30);
  return `${start ? "…" : ""}${text.slice(start, match.index + match[0].length + 100)}`.toWellFormed();
}

const plain = (text: string) => text.normalize("NFKC").replace(/\s+/g, " ").trim();
const patternOf = (text: string) => new RegExp(plain(text).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu");

export const cursorOf = ({ updatedAt, id }: Pick<SessionRow, "updatedAt" | "id">) => `${updatedAt}_${id}`;

/** A search that stops inside a log adds that session's id, and the last event that it read. */
function splitCursor(cursor?: string): [place: string | undefined, id: string | undefined, seq: number] {
  const [, place = cursor, id, seq = 0] = /^(.+)\.([\w-]+)\.(\d{1,9})$/.exec(cursor ?? "") ?? [];
  return [place, id, Number(seq)];
}

export function placeOf(cursor?: string): SessionQuery["before"] {
  if (cursor === undefined) return undefined;
  const [, updatedAt, id] = /^(\d{1,15})_([\w-]{1,64})$/.exec(cursor) ?? [];
  if (id) return { updatedAt: Number(updatedAt), id };
  throw new PerdureError("invalid-request", 'The cursor is not one of ours. Give the "next" of the page before.');
}
