import type { SessionState, Status } from "../core/result.ts";
import { indexedStatus } from "../runtime/report.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { SessionQuery, SessionRow } from "../store/store.ts";
import { needsPerson } from "../transcript/asking.ts";
import { cursorOf, placeOf } from "./host.ts";

export type Listed = Status & { tenant: string };

export interface Listing {
  sessions: Listed[];
  next?: string;
}

type Filters = Pick<SessionQuery, "tenant" | "agent" | "error" | "search"> & {
  state?: SessionState;
  cursor?: string;
};

const PAGE = 50;
/** How many sessions one page of the inbox looks at. Most that wait may do so for a timer. */
const INBOX_PAGE = 500;

/** A page of sessions, latest first. The index cannot tell running from suspended, so those two are sorted out here. */
export async function listSessions(runtime: Runtime, { state, cursor, ...filters }: Filters): Promise<Listing> {
  const indexed = state === "running" ? "suspended" : state;
  const query = { ...filters, archived: false, state: indexed, parent: null, before: placeOf(cursor) };
  const rows = await runtime.store.list({ ...query, limit: PAGE + 1 });
  const page = rows.slice(0, PAGE);
  const sessions = await Promise.all(page.map((row) => listed(runtime, row)));
  const last = rows.length > PAGE ? page.at(-1) : undefined;
  return { sessions: sessions.filter((session) => !state || session.state === state), next: last && cursorOf(last) };
}

/** Finds the sessions that wait for a person. Pages ask every few seconds, so it remembers those at rest. */
export class Inbox {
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
    const waiting = session.waiting.filter(needsPerson);
    const found = waiting.length ? [{ ...session, waiting }] : [];
    if (session.state === "waiting") this.#known.set(key, found);
    return found;
  }
}

async function listed(runtime: Runtime, row: SessionRow): Promise<Listed> {
  const { name, tenant } = row;
  return { ...(indexedStatus(row) ?? (await runtime.attach(name, { tenant }).status())), tenant };
}
