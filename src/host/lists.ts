import type { SessionState, Status } from "../core/result.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { SessionQuery, SessionRow } from "../store/store.ts";
import { needsPerson } from "../transcript/asking.ts";
import { cursorOf, findSessions, placeOf, type SessionFilters, statusOfRow } from "./find-sessions.ts";
import type { Host } from "./host.ts";
import { detailedWaits } from "./waits.ts";

/** `excerpt` is the text around what a search matched. */
export type Listed = Status & { tenant: string; excerpt?: string };

export interface Listing {
  sessions: Listed[];
  next?: string;
}

type Filters = Pick<SessionQuery, "tenant" | "agent" | "error" | "search"> & SessionFilters & { state?: SessionState };

const PAGE = 50;
/** How many sessions one page of the inbox looks at. Most that wait may do so for a timer. */
const INBOX_PAGE = 500;

/** A page of sessions, latest first. The index cannot tell running from suspended, so those two are sorted out here. */
export async function listSessions(host: Host, { state, ...filters }: Filters): Promise<Listing> {
  const { runtime } = host;
  const indexed = state === "running" ? "suspended" : state;
  const list = (query: SessionQuery) => runtime.store.list(query);
  const mayRead = async ({ name, tenant }: SessionRow) => (await host.readable([{ session: name, tenant }])).length > 0;
  const query = { ...filters, archived: false, state: indexed, parent: null, limit: PAGE };
  const { found, next } = await findSessions(runtime, { list, mayRead }, query);
  const sessions = await Promise.all(
    found.map(async ({ row, excerpt }) => ({ ...(await listed(runtime, row)), excerpt })),
  );
  return { sessions: sessions.filter((session) => !state || session.state === state), next };
}

/** Finds the sessions that wait for a person. Pages poll every few seconds, so it caches those that are not running. */
export class ConsoleInbox {
  readonly #runtime: Runtime;
  readonly #known = new Map<string, Listed[]>();

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  async page({ tenant, cursor }: Pick<Filters, "tenant" | "cursor">): Promise<Listing> {
    const { store } = this.#runtime;
    const query = { tenant, parent: null, before: placeOf(cursor) };
    const waiting = await store.list({ ...query, state: "waiting", limit: INBOX_PAGE });
    // One call can wait for approval while another runs.
    const busy = cursor ? [] : await store.list({ ...query, state: "suspended", limit: PAGE });
    if (this.#known.size > 10 * INBOX_PAGE) this.#known.clear();
    const rows = new Map([...waiting, ...busy].map((row) => [row.id, row]));
    const found = await Promise.all([...rows.values()].map((row) => this.#asking(row)));
    const last = waiting[INBOX_PAGE - 1];
    return { sessions: found.flat(), next: last && cursorOf(last) };
  }

  async #asking(row: SessionRow): Promise<Listed[]> {
    // An answer that is still in its inbox has made the session due, so that changes the key too.
    const key = `${cursorOf(row)} ${row.wakeAt} ${row.name}`;
    const known = row.held ? undefined : this.#known.get(key);
    if (known) return known;
    const session = await listed(this.#runtime, row);
    const waiting = await detailedWaits(this.#runtime.store, row, session.waiting.filter(needsPerson));
    const found = waiting.length ? [{ ...session, waiting }] : [];
    if (session.state === "waiting") this.#known.set(key, found);
    return found;
  }
}

async function listed(runtime: Runtime, row: SessionRow): Promise<Listed> {
  return { ...(await statusOfRow(runtime, row)), tenant: row.tenant };
}
