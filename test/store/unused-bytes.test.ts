import { expect, onTestFinished } from "vitest";
import { SqliteConnection } from "../../src/store/sqlite/connection.ts";
import { loadDriver } from "../../src/store/sqlite/driver.ts";
import { check, mergeWal, scrub } from "../../src/store/sqlite/maintenance.ts";
import { pagesOf } from "../../src/store/sqlite/unused-bytes.ts";
import { test } from "../support/world.ts";

test.for(["ON", "FAST"])("a large file keeps no deleted row, unrebuilt (secure_delete %s)", async (mode, { world }) => {
  const path = world.path("store.db");
  const Database = await loadDriver();
  const [own, other] = [0, 1].map(() => new SqliteConnection(new Database(path), path)) as [
    SqliteConnection,
    SqliteConnection,
  ];
  onTestFinished(async () => void (await Promise.all([own.close(), other.close()])));
  other.exec("PRAGMA secure_delete = ON");
  own.exec(`PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;
    CREATE TABLE rows (key INTEGER PRIMARY KEY, text); CREATE INDEX by_text ON rows (substr(text, 1, 30));
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000)
    INSERT INTO rows SELECT i * 7919 % 30011,
      iif(i % 5, 'kept', 'canary') || printf('%.*c', iif(i % 11, i * 31 % 300, 3000), 'x') || iif(i % 5, i, 'canary') FROM n`);
  own.exec(`PRAGMA secure_delete = ${mode}; DELETE FROM rows WHERE text LIKE 'canary%'; PRAGMA secure_delete = ON`);
  mergeWal(own);
  const hasTraces = () => world.shell("grep -lac canary store.db store.db-wal || true").includes("store.db");
  const all = "SELECT group_concat(key || text) AS text FROM rows";
  other.exec("PRAGMA cache_size = 100000");
  const [before, { pages }] = [other.get<{ text: string }>(all)?.text, pagesOf(own)];
  expect(hasTraces()).toBe(true);

  await scrub(own);
  expect([hasTraces(), pagesOf(own).pages]).toEqual([false, pages]);
  // The other connection had the old pages in its cache.
  other.exec("UPDATE rows SET text = upper(text)");
  mergeWal(other);
  expect([hasTraces(), own.get<{ text: string }>(all)?.text === before?.toUpperCase()]).toEqual([false, true]);
  await check(own);
});
