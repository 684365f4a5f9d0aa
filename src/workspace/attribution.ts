// Works out which of the changes between two snapshots belong to this session.

import { basename } from "node:path";
import type { SnapshotContext } from "./capture.ts";
import { type Change, type ChangeSpan, changesIn, type Move, type SkippedFile } from "./changes.ts";
import { ignoredAt } from "./ignore.ts";
import { type LedgerEntry, ownersIn, readLedger } from "./ledger.ts";
import { isAtOrBelow, type RawPath } from "./paths.ts";
import { blobId, isUnsaved, omits, sameEntry } from "./store.ts";

/** The longest time between a ledger entry and the change that it announces. */
const LEDGER_LEAD_MS = 2000;
const EMPTY_BLOB = blobId(Buffer.alloc(0));

/** Another session's change, or one that the user made with `restore`. */
type OthersChange = Change & { presumed: boolean; early: boolean };

export type OwnedEntry = LedgerEntry & { owner: string };

/** All sessions' ledger entries since about this time, oldest first. */
export function entriesSince({ store }: SnapshotContext, since: number): OwnedEntry[] {
  return ownersIn(store.directory, since - 2 * LEDGER_LEAD_MS)
    .flatMap((owner) => readLedger(store.directory, owner).flatMap((entry) => (entry.by ? [{ ...entry, owner }] : [])))
    .sort((a, b) => a.time - b.time);
}

/**
 * The changes in a span that are presumed to be the session's, oldest first. The rest are added to `kept`. With `force`,
 * only what is certainly another session's is left out.
 */
export async function attribute(
  context: SnapshotContext,
  span: ChangeSpan,
  entries: readonly OwnedEntry[],
  kept: Map<RawPath, SkippedFile["reason"]>,
  force: boolean,
): Promise<Change[]> {
  const all = await restorableChanges(context, span, kept);
  const others = all.length ? await otherSessionsChanges(context, span, entries) : new Map<RawPath, OthersChange[]>();
  const foreign = new Set(force ? [] : span.background ? all.map(({ path }) => path) : span.foreign);
  // Undoing only one side of a rename would leave two copies of the file, or none.
  for (const { from, to } of foreign.size ? renamesIn(all) : []) {
    if (foreign.has(from) || foreign.has(to)) foreign.add(from).add(to);
  }
  return all.flatMap((change) => {
    const theirs = (others.get(change.path) ?? []).filter(({ presumed }) => !(force && presumed));
    const own = subtractOthers(change, theirs);
    if (!own.length) kept.set(change.path, "other-session");
    else if (foreign.has(change.path)) kept.set(change.path, "foreign");
    else return own;
    return [];
  });
}

/** The changes whose old and new versions are both saved. Moved files and folders are undone by a move instead. */
async function restorableChanges(
  context: SnapshotContext,
  span: ChangeSpan,
  kept: Map<RawPath, SkippedFile["reason"]>,
): Promise<Change[]> {
  const { store } = context;
  const { from, to } = span.ignored ?? span;
  const [changes, old, current] = await Promise.all([changesIn(context, span), store.notes(from), store.notes(to)]);
  for (const path of span.lost ?? []) kept.set(path, "unsaved");
  for (const [path, reason] of [...old.omitted, ...current.omitted]) kept.set(path, reason);
  // With no snapshot of ignored files, one that seems new may have been there all along.
  const added = span.ignored ? [] : changes.filter(({ before }) => !before).map(({ path }) => path);
  const ignored = await ignoredAt(store, span.from, added);
  const folders = [...(old.unsaved?.keys() ?? [])];
  return changes.filter(({ path, before, after }) => {
    if (span.moves?.some((move) => isAtOrBelow(move.to, path))) return false;
    if (ignored.has(path)) kept.set(path, "ignored");
    else if (!before && isUnsaved(old, path))
      kept.set(folders.find((top) => isAtOrBelow(top, path)) ?? path, "unsaved");
    else if (!after && isUnsaved(current, path)) kept.set(path, "unsaved");
    else return !omits(old, path) && !omits(current, path);
    return false;
  });
}

/** Where two sessions' commands ran at once, a change is presumed to be that of the one which began later. */
async function otherSessionsChanges(
  context: SnapshotContext,
  { since, until, owner: own }: ChangeSpan,
  entries: readonly OwnedEntry[],
) {
  const found = new Map<RawPath, OthersChange[]>();
  if (!since || !until) return found;
  for (const { time, span, changes = [], by, owner } of entries) {
    if (owner === own && by !== "restore") continue;
    const presumed = span !== undefined && by === "agent";
    const began = span?.since ?? time;
    if (span?.background || began < since - (presumed ? 0 : LEDGER_LEAD_MS) || began > until) continue;
    // Its snapshots may have expired first.
    for (const change of span ? await changesIn(context, span).catch(() => []) : changes) {
      found.set(change.path, [...(found.get(change.path) ?? []), { ...change, presumed, early: began < since }]);
    }
  }
  return found;
}

/** Splits a change around other sessions' changes to the same file, and returns only this session's parts. */
function subtractOthers({ path, before, after }: Change, others: readonly OthersChange[]): Change[] {
  const stages: Change[] = [];
  let reached = before;
  for (const [position, other] of others.entries()) {
    const cameBefore = sameEntry(other.after, reached) || (other.early && !sameEntry(other.before, reached));
    const cameAfter =
      sameEntry(other.before, after) && !others.slice(position).some((one) => sameEntry(one.after, after));
    if (cameAfter) break;
    if (cameBefore) continue;
    stages.push({ path, before: reached, after: other.before });
    reached = other.after;
  }
  return [...stages, { path, before: reached, after }].filter((stage) => !sameEntry(stage.before, stage.after));
}

/** Detects renames: a deleted file and an added file with the same content. */
export function renamesIn(changes: readonly Change[]): Move[] {
  const gone = new Map<string, RawPath[]>();
  for (const { path, before, after } of changes) {
    if (before && !after && !gone.get(before.blob)?.push(path)) gone.set(before.blob, [path]);
  }
  return changes.flatMap(({ path: to, before, after }) => {
    const candidates = (!before && after && gone.get(after.blob)) || [];
    const sameName = candidates.findIndex((path) => basename(path) === basename(to));
    // Two empty files with different names are probably unrelated.
    if (sameName < 0 && after?.blob === EMPTY_BLOB) return [];
    return candidates.splice(Math.max(sameName, 0), 1).map((from) => ({ from, to }));
  });
}
