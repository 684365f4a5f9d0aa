// What the console asks of one session, beyond its API.

import { EXACT_RECORD } from "../coding/history/timeline.ts";
import { textOf } from "../core/content.ts";
import type { Draft } from "../core/events.ts";
import { recall } from "../core/state.ts";
import { type ReplayReport, replay } from "../observe/replay.ts";
import { findHandoffTarget } from "../runtime/agents.ts";
import { Log } from "../runtime/log.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Host } from "./host.ts";
import type { Listed } from "./lists.ts";
import type { HostSession } from "./session.ts";
import { type DetailedWait, detailedWaits } from "./waits.ts";

/** A session's status and its log's length at that time, so that a page can read from the end. */
export type Head = Omit<Listed, "waiting"> & {
  waiting: DetailedWait[];
  seq: number;
  parent?: string;
  unread: { id?: string; text: string }[];
  /** It may have changed files. A subagent's changes count as its parent's. */
  hasFiles: boolean;
};

export async function headOf({ store }: Runtime, session: HostSession): Promise<Head> {
  const row = await session.row();
  const inbox = await store.inbox(row);
  const { state } = await new Log(store, row).load();
  const unread = inbox
    .map(({ body }): Draft => JSON.parse(body))
    .flatMap(({ type, data, content }) => (type === "message.received" ? { id: data.id, text: textOf(content) } : []));
  const hasFiles = !row.parent && Boolean(row.workspace ?? recall(state, EXACT_RECORD));
  const facts = { tenant: row.tenant, seq: state.seq, parent: state.parent?.session, unread, hasFiles };
  const status = await session.status();
  return { ...status, ...facts, waiting: await detailedWaits(store, row, status.waiting) };
}

export interface ReplayRequest {
  from?: number;
  instructions?: string;
  model?: string;
  current?: boolean;
  signal: AbortSignal;
}

/** Replays on another model, the agent's `current` version, or else the model that the session has. */
export async function replayOf(host: Host, name: string, request: ReplayRequest): Promise<ReplayReport> {
  const { store, services } = host.runtime;
  const session = host.session(name);
  const { model, current, ...options } = request;
  const row = await session.row();
  const report = await host.agents.replayInSubprocess?.(row, request);
  if (report) return report;
  const { state } = await new Log(store, row).load();
  // Only the session's own agent knows where its model is served. A subagent's is known only to its parent.
  const first = row.parent || (model && !current) ? undefined : await services.agents.of(row, state);
  const agent = first && (findHandoffTarget(first, state.config?.agent ?? first.name) ?? first);
  const latest = first && current ? (services.agents.versions(first.name).at(-1) ?? first) : undefined;
  const other = model && (host.agents.modelFor?.(await session.stored(), model) ?? model);
  return replay(session, { ...options, model: other || (latest ? undefined : agent?.model), agent: latest });
}
