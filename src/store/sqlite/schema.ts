import { newerStore } from "../rows.ts";
import type { SqliteConnection } from "./connection.ts";
import { storeError } from "./errors.ts";

/** "Prdr", in the file's header. */
const APPLICATION_ID = 0x50726472;

/** Each entry takes a store from one schema version to the next. */
const MIGRATIONS = [
  `CREATE TABLE sessions (
     key INTEGER PRIMARY KEY AUTOINCREMENT,
     tenant TEXT NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL, parent TEXT, workspace TEXT,
     epoch INTEGER NOT NULL DEFAULT 0, owner TEXT, wake_at INTEGER,
     created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL, archived INTEGER NOT NULL DEFAULT 0,
     agent TEXT NOT NULL, state TEXT NOT NULL, error TEXT, title TEXT,
     folded_name TEXT NOT NULL, folded_title TEXT, summary TEXT NOT NULL,
     UNIQUE (tenant, id), UNIQUE (tenant, name)
   );
   CREATE INDEX sessions_due ON sessions (wake_at, id, owner) WHERE wake_at IS NOT NULL AND parent IS NULL;
   CREATE INDEX sessions_by_time ON sessions (updated_at, id);
   CREATE INDEX sessions_by_tenant ON sessions (tenant, updated_at, id);
   CREATE INDEX sessions_by_agent ON sessions (agent, updated_at, id);
   CREATE INDEX sessions_by_state ON sessions (state, updated_at, id);
   CREATE INDEX sessions_by_workspace ON sessions (workspace, updated_at, id) WHERE workspace IS NOT NULL;
   CREATE INDEX sessions_by_error ON sessions (error, updated_at, id) WHERE error IS NOT NULL;
   CREATE INDEX sessions_by_parent ON sessions (parent, updated_at, id) WHERE parent IS NOT NULL;

   -- A position is the session's key << 32 | seq. With no index to keep, most commits change a single page.
   CREATE TABLE events (
     position INTEGER PRIMARY KEY, time INTEGER NOT NULL, type TEXT NOT NULL,
     hash BLOB NOT NULL, seal BLOB, blob INTEGER, data TEXT NOT NULL, content TEXT
   );
   CREATE TABLE blobs (
     key INTEGER PRIMARY KEY, tenant TEXT NOT NULL, address BLOB NOT NULL, uses INTEGER NOT NULL, content TEXT NOT NULL,
     UNIQUE (tenant, address)
   );

   -- An entry that was taken loses its body and keeps its key.
   CREATE TABLE inbox (
     position INTEGER PRIMARY KEY AUTOINCREMENT, session INTEGER NOT NULL, key TEXT NOT NULL, body TEXT,
     UNIQUE (session, key)
   );
   CREATE INDEX inbox_untaken ON inbox (session) WHERE body IS NOT NULL;

   CREATE TABLE snapshots (session INTEGER PRIMARY KEY, state TEXT NOT NULL);
   CREATE TABLE documents (
     tenant TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (tenant, key)
   ) WITHOUT ROWID;`,
];

/** Migrates an empty or older file. Any other file is refused unchanged. */
export async function migrate(connection: SqliteConnection): Promise<void> {
  const version = await connection.attempt(() => versionOf(connection));
  // Each session that shares a commit changes pages of its own, so a new store gets small ones, and the cache
  // holds those of a few hundred sessions.
  // On macOS a plain fsync stops at the drive's cache, so only `fullfsync` outlasts a power cut. Other systems ignore it.
  await connection.attempt(() =>
    connection.exec(`PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
                     PRAGMA cache_size = -6000; PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 4000;
                     PRAGMA journal_size_limit = ${8 * 2 ** 20}`),
  );
  if (version === MIGRATIONS.length) return;
  await connection.write(() => {
    // Read again under the lock: another process may have got here first.
    for (const migration of MIGRATIONS.slice(versionOf(connection))) connection.exec(migration);
    connection.exec(`PRAGMA application_id = ${APPLICATION_ID}; PRAGMA user_version = ${MIGRATIONS.length}`);
  });
}

function versionOf(connection: SqliteConnection): number {
  const { application, version, tables } = connection.get<{ application: number; version: number; tables: number }>(
    `SELECT application_id AS application, user_version AS version, (SELECT count(*) FROM sqlite_schema) AS tables
     FROM pragma_application_id, pragma_user_version`,
  ) ?? { application: 0, version: 0, tables: 0 };
  if (application !== APPLICATION_ID && (application || version || tables))
    throw storeError(connection.path, "invalid");
  if (version > MIGRATIONS.length) throw newerStore(connection.path, version, MIGRATIONS.length);
  return version;
}
