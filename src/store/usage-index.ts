// Totals for each day, kept in the store's documents and brought up to date from the logs by whoever reads them.
//
// Documents change one at a time, and a batch of work changes many. So a batch is first written whole into the head,
// which also settles any race, and then applied. Each document records the last batch applied to it. A reader that finds
// a batch in the head finishes it, so neither a crash nor a concurrent reader counts anything twice.

import { addFigures, type Figures, figuresOf, NO_FIGURES } from "../transcript/figures.ts";
import { advance, newTimelineState, type TimelineState } from "../transcript/timeline.ts";
import { decodeEvent } from "./chain.ts";
import { ownerOf, rootOf } from "./session-owners.ts";
import type { SessionKey, SessionRow, Store } from "./store.ts";
import { eventsOf } from "./walk.ts";

/** The index spans tenants, so it belongs to none. */
const OWNER = "";
const HEAD = "usage/head";
const DAY = "usage/day/";
/** The same cells, kept apart for each session. Only a report by session reads them. */
const BY_SESSION = "usage/by-session/";
/** Format 1, which is unmarked, had no user, model or session in its cells. */
const FORMAT = 2;
const PAGE = 500;
/** How much older than its arrival a commit's time may be, through retries and clocks that disagree. */
const CLOCK_SKEW_MS = 60_000;
const LAST_TIME = Date.UTC(9999, 11, 31);

/** One day's use, for one user, by one version of one agent of one tenant, on one model. */
export interface Cell extends Figures {
  day: string;
  tenant: string;
  user?: string;
  agent: string;
  version: string;
  /** Absent only in format 1. A tool call counts under the model that its session had. */
  model?: string;
  /** The id of the session, or for a subagent, of the one at the root of its tree. */
  session?: string;
}

type StoredState = TimelineState & { format?: number };

interface IndexHead {
  format?: number;
  batch: number;
  /** Documents from before this batch were dropped by a rebuild. */
  first: number;
  /** Sessions that were last updated before this time have been counted. */
  since: number;
  /** All but these: a running session's log grows while its row stays as it is. */
  running: SessionKey[];
  unapplied?: UsageBatch;
}

interface UsageBatch {
  cells: Cell[];
  readings: [key: string, state: StoredState][];
}

interface Versioned<T> {
  batch: number;
  value: T;
}

interface ReadOptions {
  rebuild?: boolean;
  /** Reads no log, and gives what has been counted so far. */
  counted?: boolean;
  bySession?: boolean;
}

/** The cells of the days that begin with `prefix`, as the logs now stand. */
export async function readCells(store: Store, prefix: string, options: ReadOptions): Promise<Cell[]> {
  const index = new UsageIndex(store);
  while (options.rebuild && !(await index.drop()));
  await (options.counted ? index.peek() : index.catchUp());
  const days = await index.cells(DAY + prefix);
  if (!options.bySession) return days;
  // What is left of format 1 is the use of deleted sessions.
  return [...(await index.cells(BY_SESSION + prefix)), ...days.filter(({ model }) => model === undefined)];
}

/** Counts what these sessions have used since anyone last asked. Once a log is deleted, it is too late. */
export const countUsage = (store: Store, rows: SessionRow[]) => new UsageIndex(store).include(rows);

class UsageIndex {
  readonly #store: Store;
  #head: IndexHead = { batch: 0, first: 0, since: 0, running: [] };
  #text?: string;

  constructor(store: Store) {
    this.#store = store;
  }

  async drop(): Promise<boolean> {
    await this.#load();
    return this.#commit({ first: this.#head.batch + 1, since: 0, running: [] });
  }

  async include(rows: SessionRow[]): Promise<void> {
    await this.#load();
    await this.#count(rows);
  }

  async catchUp(): Promise<void> {
    const store = this.#store;
    await this.#load();
    const { first, running: watched } = this.#head;
    const since = this.#since;
    const next = Date.now() - CLOCK_SKEW_MS;
    const running = new Map<string, SessionKey>();
    let settled = false;
    let rows = (await Promise.all(watched.map(({ tenant, id }) => store.find(tenant, { id })))).flatMap(
      (row) => row ?? [],
    );
    let before: SessionRow | undefined;
    do {
      // Most queries find nothing new, so they look at few rows.
      const limit = before ? PAGE : 10;
      const page = (await store.list({ limit, before })).filter(({ updatedAt }) => updatedAt >= since);
      rows = [...new Map([...rows, ...page].map((row) => [stateKey(row), row])).values()];
      for (const row of rows) {
        if (row.held) running.set(stateKey(row), { tenant: row.tenant, id: row.id });
        else settled ||= row.updatedAt < next;
      }
      await this.#count(rows);
      rows = [];
      before = page.length === limit ? page.at(-1) : undefined;
    } while (before);
    if (this.#head.first !== first) return this.catchUp();
    // This only saves later readers work, so it does not matter if another reader has got there first.
    if (settled && this.#since === since)
      await this.#commit({ format: FORMAT, since: next, running: [...running.values()] });
  }

  /** Reads the head without applying its batch, since the console polls often. */
  async peek(): Promise<void> {
    const stored = await this.#store.documents.get(OWNER, HEAD);
    if (stored) this.#head = JSON.parse(stored);
  }

  async cells(prefix: string): Promise<Cell[]> {
    const days = await this.#store.documents.list(OWNER, prefix);
    return days.flatMap(({ value }) => this.#valueOf<Cell[]>(value) ?? []);
  }

  get #since(): number {
    return this.#head.format === FORMAT ? this.#head.since : 0;
  }

  async #count(rows: SessionRow[]): Promise<void> {
    for (;;) {
      const batch: UsageBatch = { cells: [], readings: [] };
      const cells: Cell[] = [];
      for (const row of rows) {
        const stored = await this.#store.documents.get(OWNER, stateKey(row));
        const last = this.#valueOf<StoredState>(stored);
        const isCurrent = last?.format === FORMAT;
        const state = isCurrent ? last : { ...newTimelineState(row.index.agent), format: FORMAT };
        const { seq } = state;
        cells.push(...(await readNewUsage(this.#store, row, state, isCurrent ? 0 : (last?.seq ?? 0))));
        if (state.seq > seq) batch.readings.push([stateKey(row), state]);
      }
      batch.cells = merged(cells);
      if (!batch.readings.length) return this.#load();
      if (await this.#commit({ unapplied: batch })) return;
    }
  }

  /** False if another reader wrote first. Either way, the head is then current and applied. */
  async #commit(change: Partial<IndexHead>): Promise<boolean> {
    const head = { ...this.#head, ...change, batch: this.#head.batch + 1 };
    const won = await this.#store.documents.swap(OWNER, HEAD, this.#text, JSON.stringify(head));
    await this.#load();
    return won;
  }

  async #load(): Promise<void> {
    const { documents } = this.#store;
    this.#text = await documents.get(OWNER, HEAD);
    if (this.#text) this.#head = JSON.parse(this.#text);
    const { unapplied, ...head } = this.#head;
    if (!unapplied) return;
    await Promise.all([
      ...[...documentsOf(unapplied.cells)].map(([key, added]) =>
        this.#apply<Cell[]>(key, (cells = []) => merged([...cells, ...added]).filter(isUsed)),
      ),
      ...unapplied.readings.map(([key, state]) => this.#apply(key, () => state)),
    ]);
    await documents.swap(OWNER, HEAD, this.#text, JSON.stringify(head));
    await this.#load();
  }

  async #apply<T>(key: string, change: (value?: T) => T): Promise<void> {
    const { documents } = this.#store;
    const { batch } = this.#head;
    const stored = await documents.get(OWNER, key);
    if (stored && (JSON.parse(stored) as Versioned<T>).batch >= batch) return;
    // If the swap fails, another reader has just applied the same batch.
    await documents.swap(OWNER, key, stored, JSON.stringify({ batch, value: change(this.#valueOf(stored)) }));
  }

  #valueOf<T>(stored: string | undefined): T | undefined {
    const document: Versioned<T> | undefined = stored && JSON.parse(stored);
    return document && document.batch >= this.#head.first ? document.value : undefined;
  }
}

const stateKey = ({ tenant, id }: SessionKey) => `usage/session/${id}/${tenant}`;

/** The cells to add to each document. A day's sessions are spread over several, to keep each write small. */
function documentsOf(cells: Cell[]): Map<string, Cell[]> {
  const documents = new Map<string, Cell[]>();
  const add = (key: string, cell: Cell) => documents.get(key)?.push(cell) ?? documents.set(key, [cell]);
  for (const cell of cells) {
    add(DAY + cell.day, { ...cell, session: undefined });
    if (cell.session) add(`${BY_SESSION}${cell.day}/${cell.session.at(-1)}`, cell);
  }
  return documents;
}

const isUsed = ({ requests, calls }: Cell) => requests > 0 || calls > 0;

/**
 * Reads a log from `state` to its end, and returns the usage found. Events up to `oldSeq` were counted in
 * format 1, so their use is also subtracted from the cells of that format.
 */
async function readNewUsage(store: Store, row: SessionRow, state: TimelineState, oldSeq: number): Promise<Cell[]> {
  let cells: Cell[] = [];
  let origin: { session: string; owner?: string } | undefined;
  for await (const stored of eventsOf(store, row, state.seq)) {
    for (const span of advance(state, decodeEvent({ ...stored, content: undefined }))) {
      const figures = figuresOf(span);
      if (!figures) continue;
      origin ??= await originOf(store, row);
      const day = new Date(Math.min(Math.max(0, stored.time), LAST_TIME)).toISOString().slice(0, 10);
      const old = { day, tenant: row.tenant, agent: span.agent, version: span.version ?? "", ...NO_FIGURES };
      const model = span.kind === "model" ? span.name : state.model;
      const cell = { ...old, user: span.user ?? origin.owner, model, session: origin.session };
      addFigures(cell, figures);
      addFigures(old, figures, -1);
      cells.push(cell, ...(stored.seq <= oldSeq ? [old] : []));
    }
    // A fork is created whole, so its inherited past is always read in the same pass as this event.
    if (stored.type === "session.forked") cells = [];
  }
  return merged(cells);
}

async function originOf(store: Store, row: SessionRow) {
  const root = await rootOf(store, row);
  return { session: root.id, owner: await ownerOf(store.documents, root) };
}

function merged(cells: Cell[]): Cell[] {
  const sums = new Map<string, Cell>();
  for (const cell of cells) {
    const key = JSON.stringify([cell.day, cell.tenant, cell.user, cell.agent, cell.version, cell.model, cell.session]);
    const sum = sums.get(key);
    if (sum) addFigures(sum, cell);
    else sums.set(key, { ...cell });
  }
  return [...sums.values()];
}
