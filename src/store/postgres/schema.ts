import { PerdureError } from "../../core/errors.ts";
import { newerStore } from "../rows.ts";
import type { Database } from "./database.ts";
import { BATCH_FUNCTIONS, FILE_FUNCTIONS, FUNCTIONS, STEP_FUNCTIONS } from "./functions.ts";

/** Ids and keys sort by their bytes, as they do in SQLite. Times are JavaScript's numbers, kept exactly. */
const TABLES = `
  CREATE TABLE perdure.sessions (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text COLLATE "C" NOT NULL, id text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL,
    parent text, workspace text,
    epoch bigint NOT NULL DEFAULT 0, owner uuid, ticket uuid, wake_at float8,
    created_at float8 NOT NULL, updated_at float8 NOT NULL, archived boolean NOT NULL DEFAULT false,
    agent text NOT NULL, state text NOT NULL, error text, title text,
    folded_name text NOT NULL, folded_title text, summary text NOT NULL,
    UNIQUE (tenant, id), UNIQUE (tenant, name)
  );
  CREATE INDEX sessions_due ON perdure.sessions (wake_at, id) WHERE wake_at IS NOT NULL AND parent IS NULL;
  CREATE INDEX sessions_by_time ON perdure.sessions (updated_at, id);
  CREATE INDEX sessions_by_tenant ON perdure.sessions (tenant, updated_at, id);
  CREATE INDEX sessions_by_agent ON perdure.sessions (agent, updated_at, id);
  CREATE INDEX sessions_by_state ON perdure.sessions (state, updated_at, id);
  CREATE INDEX sessions_by_workspace ON perdure.sessions (workspace, updated_at, id) WHERE workspace IS NOT NULL;
  CREATE INDEX sessions_by_error ON perdure.sessions (error, updated_at, id) WHERE error IS NOT NULL;
  CREATE INDEX sessions_by_parent ON perdure.sessions (parent, updated_at, id) WHERE parent IS NOT NULL;

  CREATE TABLE perdure.owners (id uuid PRIMARY KEY, expires_at timestamptz NOT NULL);

  CREATE TABLE perdure.events (
    session bigint, time float8 NOT NULL, seq integer, type text NOT NULL,
    hash bytea NOT NULL, seal bytea, blob bytea, data text NOT NULL, content text,
    PRIMARY KEY (session, seq)
  );
  -- A blob holds its content, or names the object that does.
  CREATE TABLE perdure.blobs (
    tenant text COLLATE "C", address bytea, uses bigint NOT NULL, content text, object text,
    PRIMARY KEY (tenant, address)
  );
  -- Objects that no blob names any more, until they have been deleted.
  CREATE TABLE perdure.discarded (object text PRIMARY KEY, tenant text NOT NULL);

  -- An entry that was taken loses its body and keeps its key. Keys are indexed by digest, since they can be long.
  CREATE TABLE perdure.inbox (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session bigint NOT NULL, digest bytea NOT NULL, key text NOT NULL, body text,
    UNIQUE (session, digest)
  );
  CREATE INDEX inbox_untaken ON perdure.inbox (session, position) WHERE body IS NOT NULL;

  CREATE TABLE perdure.snapshots (session bigint PRIMARY KEY, state text NOT NULL);
  CREATE TABLE perdure.documents (
    tenant text COLLATE "C", key text COLLATE "C", value text NOT NULL, PRIMARY KEY (tenant, key)
  );`;

/** Each entry takes a store from one schema version to the next. */
export const MIGRATIONS = [TABLES + FUNCTIONS, STEP_FUNCTIONS, FILE_FUNCTIONS + BATCH_FUNCTIONS];

/** "Prdr". The lock ends with its transaction, so a pooler cannot leak it. */
const MIGRATION_LOCK = 0x50726472;

const MIGRATE = `DO $migrate$ BEGIN
  PERFORM pg_advisory_xact_lock(${MIGRATION_LOCK});
  IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'perdure') THEN CREATE SCHEMA perdure; END IF;
  CREATE TABLE IF NOT EXISTS perdure.migrations (version integer PRIMARY KEY);
  ${MIGRATIONS.map(
    (migration, at) => `
      INSERT INTO perdure.migrations VALUES (${at + 1}) ON CONFLICT DO NOTHING;
      IF FOUND THEN ${migration} END IF;`,
  ).join("")}
END $migrate$`;

/** Migrates the schema. A store that is up to date needs no CREATE privilege. */
export async function migrate(database: Database): Promise<void> {
  const [server] = await database.send<{ commits: string; encoding: string; started: boolean }>({
    sql: `SELECT current_setting('synchronous_commit') AS commits, current_setting('server_encoding') AS encoding,
                 to_regclass('perdure.migrations') IS NOT NULL AS started`,
    retryFor: 0,
  });
  const unusable = (reason: string) =>
    new PerdureError("store-invalid", `Cannot use the store at ${database.place}: ${reason}`);
  if (server?.commits === "off") {
    throw unusable("a crash would lose its last commits. Run: ALTER ROLE CURRENT_USER SET synchronous_commit = on");
  }
  if (server?.encoding !== "UTF8") throw unusable(`its encoding is ${server?.encoding}. Use a database in UTF8.`);

  const sql = "SELECT max(version) AS version FROM perdure.migrations";
  const version = server.started ? ((await database.read<{ version: number }>(sql))[0]?.version ?? 0) : 0;
  if (version > MIGRATIONS.length) throw newerStore(database.place, version, MIGRATIONS.length);
  if (version < MIGRATIONS.length) await database.write(MIGRATE);
}
