import { appendFileSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { orUndefined } from "../settings/paths.ts";
import type { Change, ChangeSpan } from "./changes.ts";
import { statOf } from "./paths.ts";

/** One line of a session's ledger. */
export interface LedgerEntry {
  time: number;
  /** A snapshot that the session took. */
  took?: string;
  /** What the session may have done in a command, or is about to do in an undo. */
  span?: ChangeSpan;
  /** What a file tool or a restore is about to do. */
  changes?: Change[];
  /** Versions that were saved before something replaced them. A path outside the workspace is absolute. */
  saved?: Change[];
  by?: "agent" | "undo" | "restore";
}

const ledgersIn = (folder: string) => join(folder, "sessions");

/**
 * Each session keeps a ledger in its workspace's snapshot folder. Sessions may be in different stores, so this is where
 * one learns what another changed, and how a deletion knows which snapshots are still in use.
 */
export const ledgerPath = (folder: string, owner: string) => join(ledgersIn(folder), owner);

/** Entries that are not also in the session's log are flushed to disk before this returns. */
export function addToLedger(folder: string, owner: string, entry: Omit<LedgerEntry, "time">): void {
  mkdirSync(ledgersIn(folder), { recursive: true });
  // The line break comes first, so that a line truncated by a crash does not corrupt the next.
  const line = `\n${JSON.stringify({ time: Date.now(), ...entry })}`;
  appendFileSync(ledgerPath(folder, owner), line, { flush: entry.saved !== undefined || entry.by === "undo" });
}

export function readLedger(folder: string, owner: string): LedgerEntry[] {
  if (statOf(ledgerPath(folder, owner)) === "absent") return [];
  return readFileSync(ledgerPath(folder, owner), "utf8")
    .split("\n")
    .flatMap((line) => orUndefined<LedgerEntry>(() => JSON.parse(line)) ?? []);
}

/** The sessions that have written to their ledgers since a time. */
export function ownersIn(folder: string, since = 0): string[] {
  if (statOf(ledgersIn(folder)) === "absent") return [];
  return readdirSync(ledgersIn(folder)).filter((owner) => {
    const stat = statOf(ledgerPath(folder, owner));
    return typeof stat === "object" && stat.mtimeMs >= since;
  });
}
