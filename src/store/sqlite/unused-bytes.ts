// Zeroes the bytes of a database that SQLite never reads, by the layout in https://sqlite.org/fileformat2.html. No byte
// that is in use is written, so a crash at any point leaves the file valid.

import { fdatasyncSync, fstatSync, openSync, readSync, statSync, writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { SqliteConnection } from "./connection.ts";
import { storeError } from "./errors.ts";

/** The length of a b-tree page's header, by its first byte. */
const HEADERS: Record<number, number> = { 2: 12, 5: 12, 10: 8, 13: 8 };
/** Other pages begin with a page number. Below this many pages, that cannot be mistaken for a b-tree page's first byte. */
export const MAX_PAGES = 2 ** 25;
/** How much is zeroed at a time. Other writers get their turn between slices. */
const SLICE = 4 * 2 ** 20;

/** By inode. They are never closed, since closing any descriptor of a file drops this process's locks on it. */
const descriptors = new Map<string, number>();

interface Pages {
  pages: number;
  size: number;
  free: number;
  file: string;
}

export const pagesOf = (connection: SqliteConnection) =>
  connection.get<Pages>(
    `SELECT page_count AS pages, page_size AS size, freelist_count AS free, file
     FROM pragma_page_count, pragma_page_size, pragma_freelist_count, pragma_database_list WHERE name = 'main'`,
  ) as Pages;

export async function zeroUnused(connection: SqliteConnection, emptyWal: () => void): Promise<void> {
  for (let from = 0, more = true; more; from += SLICE) {
    more = await connection.attempt(() => {
      emptyWal();
      connection.exec("BEGIN IMMEDIATE");
      try {
        return zeroSlice(connection, from);
      } finally {
        connection.exec("COMMIT; PRAGMA shrink_memory");
      }
    });
    await sleep(2);
  }
}

/** Returns true if more slices follow. With the write lock held and the WAL empty, nothing else writes to the file. */
function zeroSlice(connection: SqliteConnection, from: number): boolean {
  const { pages, size, file } = pagesOf(connection);
  const descriptor = descriptorOf(file);
  if (statSync(`${file}-wal`).size > 0 || fstatSync(descriptor).size < pages * size)
    throw storeError(connection.path, "busy");
  const read = (at: number, length: number) => {
    const bytes = Buffer.alloc(length);
    readSync(descriptor, bytes, 0, length, at);
    return bytes;
  };
  const free = freePages(read, size, pages);
  const slice = read(from, Math.max(0, Math.min(SLICE, pages * size - from)));
  const zeros = Buffer.alloc(size);
  let changed = false;
  // The first page holds only the schema.
  for (let at = from ? 0 : size; at < slice.length; at += size) {
    const page = slice.subarray(at, at + size);
    const used = free.get((from + at) / size + 1);
    const [start, end] = used === undefined ? gapOf(page) : [used, size];
    if (start >= end || end > size || zeros.compare(page, start, end, start, end) === 0) continue;
    writeSync(descriptor, zeros, 0, end - start, from + at + start);
    changed = true;
  }
  if (changed) {
    // A commit makes other connections drop their cached pages, from which the old bytes would be written back.
    connection.exec(`PRAGMA user_version = ${read(60, 4).readInt32BE()}`);
    fdatasyncSync(descriptor);
  }
  return from + SLICE < pages * size;
}

/** The gap between a b-tree page's cell pointers and its cells. */
function gapOf(page: Buffer): [number, number] {
  const header = HEADERS[page.readUInt8()];
  return header ? [header + 2 * page.readUInt16BE(3), page.readUInt16BE(5) || 65_536] : [0, 0];
}

/** How many bytes at the start of each free page are in use, by page number. A deletion on a full disk leaves the rest. */
function freePages(read: (at: number, length: number) => Buffer, size: number, pages: number): Map<number, number> {
  const free = new Map<number, number>();
  for (let trunk = read(32, 4).readUInt32BE(); trunk && trunk <= pages && !free.has(trunk); ) {
    const page = read((trunk - 1) * size, size);
    const used = 8 + 4 * page.readUInt32BE(4);
    for (let at = 8; at < used; at += 4) free.set(page.readUInt32BE(at), 0);
    free.set(trunk, used);
    trunk = page.readUInt32BE();
  }
  return free;
}

function descriptorOf(file: string): number {
  const { dev, ino } = statSync(file);
  const descriptor = descriptors.get(`${dev} ${ino}`) ?? openSync(file, "r+");
  descriptors.set(`${dev} ${ino}`, descriptor);
  return descriptor;
}
