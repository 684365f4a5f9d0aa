// Selects the logs that a dream reads, and groups them so that users and workspaces never mix.

import { recallItems } from "../../context/recall.ts";
import { cut } from "../../context/render.ts";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import type { Event, WorkflowContext } from "../../index.ts";
import type { SessionRow } from "../../store/store.ts";
import type { Taint } from "../../tools/context.ts";

/** Sessions that may be read in one request: those of one workspace and one user. A tainted one is always alone. */
export interface Group {
  workspace?: string;
  /** Absent if the sessions had several, or none by name. */
  user?: string;
  /** Where untrusted content came from. */
  tainted?: string;
  /** How far each log was read. */
  read: { id: string; seq: number }[];
  entries: { id: string; from: string; text: string }[];
}

const MAX_GROUPS = 12;
const GROUP_SESSIONS = 4;
const SESSION_CHARACTERS = 16_000;
const MAX_ENTRIES = 80;

export const cursorKey = (id: string) => `dream/${id}`;

/** What one tenant's idle sessions have added since they were last read, newest first, up to a limit. */
export async function gather(ctx: WorkflowContext, since: number, dreamer: string): Promise<Group[]> {
  const { sessions, documents } = ctx;
  const groups: Group[] = [];
  for await (const row of sessions.list({ parent: null, archived: false })) {
    if (row.updatedAt < since) break;
    if (row.index.state !== "idle" || row.index.agent === dreamer) continue;
    const seen = Number((await documents.get(row.tenant, cursorKey(row.id))) ?? 0);
    if (!(await sessions.events(row.name, seen)).length) continue;
    const own = groupOf(row, await sessions.events(row.name), seen);
    if (!own.entries.length) continue;
    const group = groups.find(
      ({ workspace, user, tainted, read }) =>
        workspace === own.workspace && user === own.user && !tainted && !own.tainted && read.length < GROUP_SESSIONS,
    );
    if (group) {
      group.read.push(...own.read);
      group.entries.push(...own.entries);
    } else groups.push(own);
    if (groups.length === MAX_GROUPS) break;
  }
  return groups;
}

function groupOf(row: SessionRow, events: Event[], seen: number): Group {
  let tainted: string | undefined;
  let after = seen;
  const users = new Set<string | undefined>();
  for (const { seq, type, data } of events) {
    if (type === "record" && data.namespace === "taint") tainted ??= (data.value as Taint | null)?.untrusted;
    if (type === "session.imported") tainted ??= "an imported log";
    if (type === "session.forked") after = Math.max(after, seq);
    if (type === "message.received") users.add(data.by);
  }
  // The runtime's notes quote the memory, so including them would make it learn from itself.
  const fresh = recallItems(events).filter(
    ({ id, source, text }) => text && source !== "the runtime" && Number(id.slice(1)) > after,
  );
  const kept = fresh
    .filter(({ source }, index) => source === "the user" || index >= fresh.length - MAX_ENTRIES)
    .slice(-2 * MAX_ENTRIES);
  const entries = kept.map(({ id, source, text }) => ({
    id: `${row.name} ${id}`,
    from: source === "you" ? "the agent" : source,
    text: cut(text, Math.max(source === "the user" ? 1000 : 0, Math.floor(SESSION_CHARACTERS / kept.length))),
  }));
  const user = row.tenant !== DEFAULT_TENANT && users.size === 1 ? [...users][0] : undefined;
  return { workspace: row.workspace, user, tainted, read: [{ id: row.id, seq: events.length }], entries };
}
