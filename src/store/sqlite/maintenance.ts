import { randomUUID } from "node:crypto";
import {
  closeSync,
  existsSync,
  fsyncSync,
  mkdirSync,
  openSync,
  renameSync,
  rmSync,
  statfsSync,
  writeFileSync,
} from "node:fs";
import { dirname, resolve } from "node:path";
import { codeOf, PerdureError } from "../../core/errors.ts";
import type { SqliteConnection } from "./connection.ts";
import { explain, storeError } from "./errors.ts";
import { holdReserve } from "./reserve.ts";
import { MAX_PAGES, pagesOf, zeroUnused } from "./unused-bytes.ts";

/** With less, the next turn would fill the disk. */
const MIN_FREE_BYTES = 256 * 1024;
const CHEAP_TO_REBUILD = 8 * 2 ** 20;

/**
 * `secure_delete` zeroes a row where it last stood, but SQLite leaves copies behind when it moves rows between pages,
 * and the WAL keeps old pages. So the WAL is emptied, and the file rebuilt. Nobody can write meanwhile, so a large file
 * is rebuilt only if that frees much of it, and otherwise has its unused bytes zeroed.
 */
export async function scrub(connection: SqliteConnection): Promise<void> {
  const emptyWal = () => {
    const checkpoint = connection.get<{ busy: number }>("PRAGMA wal_checkpoint(TRUNCATE)");
    if (checkpoint?.busy) throw storeError(connection.path, "busy");
  };
  // On a full disk, the rebuilding needs the WAL's room.
  await connection.attempt(emptyWal);
  const { pages, size, free } = await connection.attempt(() => pagesOf(connection));
  const isCheap = (pages - free) * size <= CHEAP_TO_REBUILD;
  const rebuilds = isCheap || free > pages / 2 || pages >= MAX_PAGES || connection.path === ":memory:";
  const work = rebuilds ? connection.attempt(() => connection.exec("VACUUM")) : zeroUnused(connection, emptyWal);
  await work.finally(() => connection.attempt(emptyWal));
  if (connection.path !== ":memory:") holdReserve(connection.path);
}

/** Zeroing what a deletion frees takes as much room in the WAL as it had. Without that room, it is left to `scrub`. */
export async function deleteEvenIfFull(connection: SqliteConnection, remove: () => void): Promise<void> {
  try {
    await connection.write(remove);
  } catch (error) {
    if (!/^store-(full|io)$/.test(codeOf(error))) throw error;
    mergeWal(connection);
    connection.exec("PRAGMA secure_delete = FAST");
    await connection.write(remove).finally(() => connection.exec("PRAGMA secure_delete = ON"));
  }
}

/** Reads every page, and checks for free disk space. Throws if there is a problem. */
export async function check(connection: SqliteConnection): Promise<void> {
  const verdict = await connection.attempt(() =>
    connection.get<{ integrity_check: string }>("PRAGMA integrity_check(1)"),
  );
  if (verdict?.integrity_check !== "ok") throw storeError(connection.path, "damaged");
  if (connection.path === ":memory:") return;
  const { bavail, bsize } = statfsSync(connection.path);
  if (bavail * bsize < MIN_FREE_BYTES) throw storeError(connection.path, "full");
}

/**
 * Leaves everything in the store's own file, so that a plain copy of a closed store is whole. SQLite does this as the
 * last connection closes, but @photostructure/sqlite stays open until its statements are collected.
 */
export function mergeWal(connection: SqliteConnection): void {
  try {
    connection.exec("PRAGMA wal_checkpoint(TRUNCATE)");
  } catch {
    // On a full disk, the WAL keeps what it holds until the store is next opened.
  }
}

/** The copy gets its name only once it is whole and on disk. */
export async function backUp(connection: SqliteConnection, path: string): Promise<void> {
  if (existsSync(path)) {
    throw new PerdureError("invalid-backup", `${path} exists, and a backup replaces nothing. Name a new file.`);
  }
  const partial = resolve(`${path}.${randomUUID()}.partial`);
  await connection.attempt(() => {
    try {
      mkdirSync(dirname(partial), { recursive: true, mode: 0o700 });
      writeFileSync(partial, "", { mode: 0o600 });
      connection.run("VACUUM INTO ?", partial);
      syncToDisk(partial);
      renameSync(partial, path);
      syncToDisk(dirname(partial));
    } catch (error) {
      if (existsSync(partial)) rmSync(partial);
      throw explain(path, error);
    }
  });
}

function syncToDisk(path: string): void {
  const descriptor = openSync(path, "r");
  try {
    fsyncSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}
