// What the two SQL stores share: sessions and events as rows, and the queries for them.

import { hash } from "node:crypto";
import { PerdureError } from "../core/errors.ts";
import type { SessionIndex, SessionKey, SessionQuery, SessionRow, StoredEvent } from "./store.ts";

/** The `wakeAt` of a session that is due now, by any process's clock. */
export const AT_ONCE = 0;

/** Content of this many characters or more is kept once per tenant. */
const BLOB_LENGTH = 4096;

export interface SessionColumns {
  tenant: string;
  id: string;
  name: string;
  parent: string | null;
  workspace: string | null;
  agent: string;
  state: SessionIndex["state"];
  title: string | null;
  error: string | null;
  summary: string;
  created_at: number;
  updated_at: number;
  wake_at: number | null;
  archived: number | boolean;
}

export interface EventColumns {
  seq: number;
  time: number;
  type: string;
  data: string;
  content: string | null;
  /** Both in hex, which the database makes faster than a driver makes buffers. */
  seal: string | null;
  hash: string;
}

export function toSessionRow(columns: SessionColumns, held: boolean): SessionRow {
  const { tenant, id, name, parent, workspace, agent, state, title, error, summary } = columns;
  return {
    tenant,
    id,
    name,
    ...(parent !== null && { parent }),
    ...(workspace !== null && { workspace }),
    ...(columns.wake_at !== null && { wakeAt: columns.wake_at }),
    index: { agent, state, summary, ...(title !== null && { title }), ...(error !== null && { error }) },
    createdAt: columns.created_at,
    updatedAt: columns.updated_at,
    archived: Boolean(columns.archived),
    held,
  };
}

export function toStoredEvent({ seq, time, type, data, content, seal, hash }: EventColumns): StoredEvent {
  const event: StoredEvent = { seq, time, type, data, hash };
  if (content !== null) event.content = content;
  if (seal !== null) event.seal = seal;
  return event;
}

export const isBlob = (content: string | undefined): content is string =>
  content !== undefined && content.length >= BLOB_LENGTH;

/** The address of content that is large enough to be a blob. */
export function blobAddress(content: string | undefined): string | undefined {
  return isBlob(content) ? hash("sha256", content) : undefined;
}

/** A write is dated by its last event, so that rows follow the runtime's clock. */
export const timeOf = (events: StoredEvent[]) => events.at(-1)?.time ?? Date.now();

/** Case is folded here, since a database's own folding depends on its build and locale. */
export const foldCase = (text: string) => text.normalize("NFKC").toUpperCase();

/** The conditions of a query, with `?` for each value. `find` is the dialect's function for a substring's place. */
export function conditionsOf(query: SessionQuery, find: "instr" | "strpos") {
  const conditions = ["true"];
  const values: (string | number)[] = [];
  const add = (condition: string, ...bound: typeof values) => {
    conditions.push(condition);
    values.push(...bound);
  };
  for (const column of ["tenant", "parent", "workspace", "agent", "state", "error"] as const) {
    const value = query[column];
    if (column === "workspace" && value && query.worktrees)
      add("(workspace = ? OR workspace = CAST(? AS TEXT) || name)", value, `${value}.worktrees/`);
    else if (value === null) add(`${column} IS NULL`);
    else if (value !== undefined) add(`${column} = ?`, value);
  }
  if (query.failed) add("error IS NOT NULL");
  if (query.archived !== undefined) add(query.archived ? "archived" : "NOT archived");
  if (query.search) {
    const folded = foldCase(query.search);
    add(`(${find}(folded_name, ?) > 0 OR ${find}(folded_title, ?) > 0)`, folded, folded);
  }
  if (query.before) add("(updated_at, id) < (?, ?)", query.before.updatedAt, query.before.id);
  return { where: conditions.join(" AND "), values };
}

/**
 * PostgreSQL refuses a NUL in text, and some builds of SQLite cut the text there. This escape keeps order and
 * prefixes, and leaves JSON as it is.
 */
export function escapeText<T>(value: T): T | string {
  if (typeof value !== "string" || !(value.includes("\0") || value.includes("\x01"))) return value;
  return value.replaceAll("\x01", "\x01\x03").replaceAll("\0", "\x01\x02");
}

/** Undoes `escapeText` in each column, in place. */
export function unescapeRow<Row>(row: Record<string, unknown>): Row {
  for (const column in row) {
    const value = row[column];
    if (typeof value === "string" && value.includes("\x01")) {
      row[column] = value.replaceAll("\x01\x02", "\0").replaceAll("\x01\x03", "\x01");
    }
  }
  return row as Row;
}

export const noSession = ({ id }: SessionKey) =>
  new PerdureError("no-session", `There is no session with the id ${id}. It may have been erased.`);

export const nameTaken = (name: string) =>
  new PerdureError("name-taken", `There is already a session named "${name}". Choose another name.`);

export const fenced = () =>
  new PerdureError("fenced", "This process no longer owns the session, so its write was refused.");

export const storeClosed = () => new PerdureError("store-closed", "The store is closed. Open it again to use it.");

export const newerStore = (place: string, found: number, known: number) =>
  new PerdureError(
    "store-newer",
    `The store at ${place} has schema version ${found}, and this version of Perdure reads up to ${known}. ` +
      "A newer Perdure wrote it: upgrade to open it. Nothing was changed.",
  );

/** Whether `events` continue, with no gap, a log that ends at `head`. */
export const follows = (events: StoredEvent[], head: number) => events.every(({ seq }, at) => seq === head + at + 1);
