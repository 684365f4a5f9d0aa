// Deleting is a write, which a full disk would refuse. So a small file beside the store reserves space for it.

import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

const RESERVE_BYTES = 512 * 1024;

const reserveOf = (store: string) => join(`${store}-owners`, "reserve");

/** Does nothing on a disk that has no room for it. */
export function holdReserve(store: string): void {
  const file = reserveOf(store);
  if (existsSync(file)) return;
  try {
    mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
    writeFileSync(file, Buffer.alloc(RESERVE_BYTES), { mode: 0o600 });
  } catch {
    if (existsSync(file)) rmSync(file);
  }
}

export function releaseReserve(store: string | undefined): void {
  if (store) rmSync(reserveOf(store), { force: true });
}
