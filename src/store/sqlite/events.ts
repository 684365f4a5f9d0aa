import type { Event } from "../../core/events.ts";
import { ERASED } from "../chain.ts";
import { joinBlob, splitAtFiles } from "../file-blobs.ts";
import { blobAddress, type EventColumns, isBlob, toStoredEvent } from "../rows.ts";
import type { StoredEvent } from "../store.ts";
import type { SqliteConnection } from "./connection.ts";

/** The range of positions of the events of the current `sessions` row. */
const POSITIONS = "BETWEEN sessions.key << 32 AND sessions.key << 32 | 0xffffffff";

/** The last `seq` in the log of the current `sessions` row. */
export const HEAD = `coalesce((SELECT max(position) FROM events WHERE position ${POSITIONS}) & 0xffffffff, 0)`;

/** The statements that insert one event, two events, and so on. A call into SQLite costs more than a row. */
const INSERTS = [1, 2, 3, 4].map(
  (rows) => `INSERT INTO events VALUES ${Array(rows).fill("(? << 32 | ?, ?, ?, unhex(?), unhex(?), ?, ?, ?)").join()}`,
);

export function appendEvents(
  connection: SqliteConnection,
  tenant: string,
  session: number,
  events: StoredEvent[],
): void {
  for (let at = 0; at < events.length; at += INSERTS.length) {
    const rows = events.slice(at, at + INSERTS.length);
    const values = [];
    for (const { seq, time, type, data, content, seal, hash } of rows) {
      const split = isBlob(content) ? splitAtFiles(content) : undefined;
      const address = blobAddress(split?.blob);
      const blob = address ? keepBlob(connection, tenant, address, split?.blob) : undefined;
      values.push(
        session,
        seq,
        time,
        type,
        hash,
        seal ?? null,
        blob ?? null,
        data,
        (blob ? split?.around : content) ?? null,
      );
    }
    connection.prepare(INSERTS[rows.length - 1] as string).run(...values);
  }
}

export function selectEvents(
  connection: SqliteConnection,
  session: number,
  after: number,
  limit: number,
): StoredEvent[] {
  return connection
    .all<EventColumns & { large: string | null }>(
      `SELECT position & 0xffffffff AS seq, time, type, data, nullif(lower(hex(seal)), '') AS seal,
              lower(hex(hash)) AS hash, events.content, blobs.content AS large
       FROM events LEFT JOIN blobs ON blobs.key = blob
       WHERE position > (? << 32) + CAST(? AS INTEGER) AND position <= ? << 32 | 0xffffffff ORDER BY position LIMIT ?`,
      ...[session, Math.max(after, 0), session, limit],
    )
    .map((row) => toStoredEvent(Object.assign(row, { content: joinBlob(row.content, row.large) })));
}

/** This many events fit in one string, since large content is in blobs. */
const PARSED_AT_ONCE = 10_000;

/** A driver may bind any number as a float, which cannot hold the positions of sessions past the two millionth. */
const RANGE = `position > (:session << 32) + CAST(:after AS INTEGER)
               AND position <= (:session << 32) + CAST(:after + :count AS INTEGER)`;
const COLUMNS = `
  SELECT group_concat(position & 0xffffffff) AS seqs, group_concat(quote(time)) AS times, group_concat(type) AS types,
         group_concat(data) AS data, group_concat(coalesce(content, iif(seal IS NULL, 0, '${ERASED}'))) AS contents
  FROM events WHERE ${RANGE}`;
const BLOBS = `SELECT position & 0xffffffff AS seq, events.content AS own, blobs.content FROM events JOIN blobs ON blobs.key = blob WHERE ${RANGE}`;

/** Reads each column as one JSON array, since the driver's cost for each row is more than all the rest. */
export function parseEvents(connection: SqliteConnection, session: number, after: number, limit: number): Event[] {
  const range = { session, after, count: Math.min(limit, PARSED_AT_ONCE) };
  const columns = connection.prepare(COLUMNS).get(range) as Record<string, string | null>;
  const list = (column: string) => JSON.parse(`[${columns[column] ?? ""}]`);
  const [times, types, data, contents] = [list("times"), columns.types?.split(","), list("data"), list("contents")];
  const found = connection.prepare(BLOBS).all(range) as { seq: number; own: string | null; content: string }[];
  const blobs = new Map(found.map(({ seq, own, content }) => [seq, JSON.parse(joinBlob(own, content) as string)]));
  const events: Event[] = list("seqs").map((seq: number, at: number) => {
    const event = { seq, time: times[at], type: types?.[at], data: data[at] };
    const content = blobs.get(seq) ?? contents[at];
    return content ? Object.assign(event, { content }) : event;
  });
  if (limit === range.count || events.length < range.count) return events;
  return events.concat(parseEvents(connection, session, after + range.count, limit - range.count));
}

export function eraseContent(connection: SqliteConnection, session: number, seq: number, digest: string): void {
  releaseBlobs(connection, session, seq, seq);
  connection.run(
    `UPDATE events SET content = NULL, blob = NULL, seal = unhex(?)
     WHERE position = ? << 32 | ? AND (content IS NOT NULL OR blob IS NOT NULL)`,
    ...[digest, session, seq],
  );
}

export function deleteEvents(connection: SqliteConnection, session: number): void {
  releaseBlobs(connection, session, 0, 0xffffffff);
  connection.run("DELETE FROM events WHERE position BETWEEN ? << 32 AND ? << 32 | 0xffffffff", session, session);
}

function keepBlob(connection: SqliteConnection, tenant: string, address: string, content: string | undefined) {
  return connection.get<{ key: number }>(
    `INSERT INTO blobs (tenant, address, uses, content) VALUES (?, unhex(?), 1, ?)
     ON CONFLICT DO UPDATE SET uses = uses + 1 RETURNING key`,
    ...[tenant, address, content],
  )?.key;
}

function releaseBlobs(connection: SqliteConnection, session: number, first: number, last: number): void {
  const used = connection.all<{ blob: number; uses: number }>(
    `SELECT blob, count(*) AS uses FROM events
     WHERE position BETWEEN ? << 32 | ? AND ? << 32 | ? AND blob IS NOT NULL GROUP BY blob`,
    ...[session, first, session, last],
  );
  for (const { blob, uses } of used) {
    connection.run("DELETE FROM blobs WHERE key = ? AND uses <= ?", blob, uses);
    connection.run("UPDATE blobs SET uses = uses - ? WHERE key = ?", uses, blob);
  }
}
