// All deletion goes through here. Everything that a session left is either removed or reported in `kept`.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { textOf } from "../../core/content.ts";
import { codeOf, messageOf } from "../../core/errors.ts";
import { draft } from "../../core/events.ts";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import { decodeEvent } from "../../store/chain.ts";
import { eraseEvents, eraseSession } from "../../store/erasure.ts";
import { removeBookkeeping, removeNotifications, removeUnjudged } from "../../store/leftovers.ts";
import { releaseReserve } from "../../store/sqlite/reserve.ts";
import type { SessionRow, Store } from "../../store/store.ts";
import { countUsage } from "../../store/usage-index.ts";
import { eventsOf } from "../../store/walk.ts";
import { postOf } from "../inbox.ts";
import { removeSchedules, sessionsWithEvent } from "./copies.ts";
import { removeFromInputHistory, removeReceipts, removeWorkspace } from "./files.ts";
import { footprintOf, type Kept } from "./footprint.ts";
import { removeFromMemory } from "./memory.ts";
import { freeSnapshots } from "./snapshots.ts";

export interface Deletion {
  deleted: string[];
  /** Empty if nothing is left. */
  kept: Kept[];
}

export interface DeleteOptions {
  /** `PERDURE_HOME`. */
  home: string;
  /** The folder of a server's workspaces, if it is not in `home`. */
  workspaces?: string;
  /** What to do with a running session: fail with `session-busy`, interrupt it and wait, or report it as kept. */
  ifRunning?: "fail" | "interrupt" | "keep";
  /** Ends what this process still runs for the session, such as its jobs. */
  stop?(row: SessionRow): Promise<void>;
}

const WAIT = { every: 100, times: 150 };
/** Shorter texts occur in other events by chance. */
const MIN_QUOTE = 8;

/** Deletes sessions with their subagents. Each log is removed last, so an interrupted deletion can be repeated. */
export async function deleteSessions(
  store: Store,
  rows: Iterable<SessionRow> | AsyncIterable<SessionRow>,
  options: DeleteOptions,
): Promise<Deletion> {
  const deleted: string[] = [];
  const kept: (Kept & { tenant?: string })[] = [];
  releaseReserve(store.file);
  for await (const row of rows) {
    try {
      kept.push(...(await whenFree(store, row, options)).map((one) => ({ ...one, tenant: row.tenant })));
      deleted.push(row.name);
    } catch (error) {
      if (codeOf(error) === "session-busy" && options.ifRunning === "keep") {
        kept.push({ kind: "session", message: `The session ${row.name}, which is running.` });
        continue;
      }
      if (deleted.length) await scrub(store);
      throw error;
    }
  }
  // Something that one deletion kept may have been removed by a later one.
  const left = new Map<string, Kept>();
  for (const { tenant = DEFAULT_TENANT, ...one } of kept) {
    const isGone = one.session ? !(await store.find(tenant, { name: one.session })) : one.path && !existsSync(one.path);
    if (!isGone) left.set(one.message, one);
  }
  return { deleted, kept: [...left.values(), ...(await scrub(store))] };
}

async function whenFree(store: Store, row: SessionRow, options: DeleteOptions): Promise<Kept[]> {
  for (let tries = 0; ; tries++) {
    try {
      return await deleteOne(store, row, options);
    } catch (error) {
      if (codeOf(error) !== "session-busy" || options.ifRunning !== "interrupt" || tries === WAIT.times) throw error;
      // A queued message would start another turn, so the interrupt is repeated.
      if (tries % 10 === 0) await store.post(postOf(row, draft("interrupt.received", {})));
      await sleep(WAIT.every);
    }
  }
}

async function deleteOne(store: Store, row: SessionRow, options: DeleteOptions): Promise<Kept[]> {
  const { home, workspaces = join(home, "workspaces") } = options;
  const { tenant, name } = row;
  const kept: Kept[] = [];
  /** A failure to remove one thing is reported, and does not stop the rest. */
  async function clear(what: string, remove: () => unknown): Promise<void> {
    try {
      const left = await remove();
      if (Array.isArray(left)) kept.push(...left);
    } catch (error) {
      if (codeOf(error) === "store-busy") throw error;
      kept.push({ kind: "file", message: `${what} of ${name}, which could not be removed: ${messageOf(error)}` });
    }
  }

  const tree = await eraseSession(store, row, async (tree) => {
    await options.stop?.(row);
    const footprint = await footprintOf(store, row);
    const calls = [...footprint.memoryCalls];
    for (const child of tree.slice(1)) calls.push(...(await footprintOf(store, child)).memoryCalls);
    const dreamName = (await store.documents.get(tenant, `dream/${row.id}`)) === undefined ? undefined : name;

    await countUsage(store, tree).catch((error) => {
      // Deleting is how a full disk is freed.
      if (!/^store-(full|io)$/.test(codeOf(error))) throw error;
    });
    await clear("The saved output", () => removeReceipts(home, footprint));
    await clear("The snapshots", () => freeSnapshots(store, row, home));
    await clear("The workspace", () => removeWorkspace(store, row, footprint, workspaces));
    await clear("The memory", () => removeFromMemory(home, { tenant, calls, dreamName }));
    if (tenant === DEFAULT_TENANT) await clear("The typed history", () => removeFromInputHistory(home, footprint));
    await clear("The schedules", () => removeSchedules(store, row));
    await removeNotifications(store.documents, row);
    for (const member of tree) await removeUnjudged(store.documents, member);

    for (const { name: session } of footprint.origin ? await sessionsWithEvent(store, row, footprint.origin) : [])
      kept.push({ kind: "fork", session, message: `The fork ${session}, which has a copy of ${name}. Delete it too.` });
    const message = `What the session perdure-dream read of ${name}. Delete that too.`;
    if (dreamName) kept.push({ kind: "session", session: "perdure-dream", message });
  });
  for (const member of tree) await removeBookkeeping(store.documents, member);
  return kept;
}

/** Erases the content of some events, in every idle session that has them, along with Perdure's own copies. */
export async function eraseContent(store: Store, row: SessionRow, seqs: number[], { home }: DeleteOptions) {
  releaseReserve(store.file);
  const stored = (await Promise.all(seqs.map((seq) => store.read(row, seq - 1, 1)))).flat();
  const texts = stored.map((event) => textOf(decodeEvent(event).content).trim());
  const holders = new Map([[row.id, { row, seqs }]]);
  for (const event of stored) {
    for (const other of await sessionsWithEvent(store, row, event))
      holders.set(other.id, { row: other, seqs: [...(holders.get(other.id)?.seqs ?? []), event.seq] });
  }
  const kept: Kept[] = [];
  for (const { row: holder, seqs } of holders.values()) {
    const { name: session } = holder;
    try {
      await eraseEvents(store, holder, seqs);
    } catch (error) {
      if (holder === row) throw error;
      kept.push({ kind: "fork", session, message: `The copy in ${session}. ${messageOf(error)}` });
      continue;
    }
    const footprint = await footprintOf(store, await rootOf(store, holder));
    await removeReceipts(home, footprint);
    await removeNotifications(store.documents, holder);
    if (holder.tenant === DEFAULT_TENANT)
      removeFromInputHistory(home, { userTexts: texts, maybeRewritten: footprint.maybeRewritten });
    kept.push(...(await quotations(store, holder, texts)));
    if (footprint.hasSnapshots && stored.some(({ type }) => type === "call.requested"))
      kept.push({
        kind: "snapshots",
        session,
        message: `What the call wrote, in the snapshots of ${session}. Use --all.`,
      });
  }
  return { kept: [...kept, ...(await scrub(store))] };
}

async function rootOf(store: Store, row: SessionRow): Promise<SessionRow> {
  const parent = row.parent && (await store.find(row.tenant, { id: row.parent }));
  return parent ? rootOf(store, parent) : row;
}

/** Finds where a session still contains these exact texts. */
async function quotations(store: Store, row: SessionRow, texts: string[]): Promise<Kept[]> {
  const { name: session } = row;
  const quotes = texts
    .filter((one) => one.length >= MIN_QUOTE && one !== "[erased]")
    .map((one) => JSON.stringify(one).slice(1, -1));
  const seqs: number[] = [];
  for await (const { seq, content } of eventsOf(store, row))
    if (quotes.some((one) => content?.includes(one))) seqs.push(seq);
  const kept: Kept[] = [];
  if (seqs.length)
    kept.push({
      kind: "event",
      session,
      message: `The same text in event ${seqs.join(", ")} of ${session}. Erase that too.`,
    });
  // Earlier versions named sessions after their prompts.
  const stems = texts.map((one) =>
    one
      .toLowerCase()
      .match(/[a-z0-9]{1,12}/g)
      ?.slice(0, 3)
      .join("-"),
  );
  if (stems.includes(session.replace(/-[0-9a-f]{8}$/, "")) && /-[0-9a-f]{8}$/.test(session))
    kept.push({ kind: "name", session, message: `Its first words, in the name ${session}. Rename the session.` });
  return kept;
}

async function scrub(store: Store): Promise<Kept[]> {
  try {
    await store.scrub?.();
    return [];
  } catch (error) {
    const message = `Traces in the store's free space, which the next deletion overwrites. ${messageOf(error)}`;
    return [{ kind: "file", message }];
  }
}
