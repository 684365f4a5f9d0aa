// Finds the sessions that need an operator.

import type { Status } from "../core/result.ts";
import type { SessionRow } from "../store/store.ts";

/** A running scheduler picks up due sessions well within this time. */
const OVERDUE_MS = 60_000;

export interface HealthFilter {
  /** Only those whose last run ended in an error or at a limit. */
  failed?: boolean;
  /**
   * Only those that will not continue by themselves: work is a minute overdue, an error stopped them, or an outcome is
   * unknown.
   */
  stuck?: boolean;
}

/** A quick check on the row alone, which avoids reading most logs. */
export function mayMatchHealth({ index, held, wakeAt }: SessionRow, { failed, stuck }: HealthFilter): boolean {
  return Boolean(!held && ((failed && index.error) || (stuck && (index.state !== "idle" || wakeAt !== undefined))));
}

export function matchesHealth(
  row: SessionRow,
  { state, error, waiting }: Status,
  wanted: HealthFilter,
  now: number,
): boolean {
  if (wanted.failed && error) return true;
  if (!wanted.stuck) return false;
  if (waiting.some(({ kind }) => kind === "unknown-outcome")) return true;
  return state === "suspended" && (error !== undefined || (row.wakeAt ?? row.updatedAt) < now - OVERDUE_MS);
}
