// The two statements of every step: appending events, and reading the inbox. Both are batched across busy sessions.

import { escapeText } from "../rows.ts";
import type { Commit, Post, SessionKey } from "../store.ts";
import { batched } from "./batches.ts";
import type { Database } from "./database.ts";

type Unread = Omit<Post, "to">;

const valuesOf = ({ session, epoch, events }: Commit) => [
  session.tenant,
  session.id,
  epoch,
  (events[0]?.seq ?? 0) - 1,
  JSON.stringify(events),
];

/** Transposes rows into one array for each column. */
const columnsOf = (rows: unknown[][]) => (rows[0] ?? []).map((_, at) => rows.map((row) => escapeText(row[at])));

export const stepCommits = (database: Database) =>
  batched<Commit, unknown>(
    (commit) => database.write("CALL perdure.log($1, $2, $3, $4, $5)", ...valuesOf(commit)),
    (commits) => database.write("CALL perdure.log_all($1, $2, $3, $4, $5)", ...columnsOf(commits.map(valuesOf))),
  );

export const inboxReads = (database: Database) =>
  batched<SessionKey, Unread[]>(
    ({ tenant, id }) => database.read("SELECT * FROM perdure.unread($1, $2)", tenant, id),
    async (sessions) => {
      const rows = await database.read<Unread & { place: number }>(
        `SELECT place, key, body FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS session(tenant, id, place),
           perdure.unread(tenant, id) WITH ORDINALITY AS entry(key, body, position) ORDER BY position`,
        ...columnsOf(sessions.map(({ tenant, id }) => [tenant, id])),
      );
      return sessions.map((_, at) =>
        rows.filter(({ place }) => place === at + 1).map(({ key, body }) => ({ key, body })),
      );
    },
  );
