// Every id comes from a session's id and a position in its log. So any process, at any time, puts a span in the same trace.

import { hash } from "node:crypto";
import { type Event, seqOf } from "../../core/events.ts";
import { Log } from "../../runtime/log.ts";
import { parseTraceparent } from "../../runtime/trace-context.ts";
import { decodeEvent } from "../../store/chain.ts";
import { rootOwner } from "../../store/session-owners.ts";
import type { SessionRow, Store } from "../../store/store.ts";
import { eventsOf } from "../../store/walk.ts";
import { advance, type Span, type TimelineState } from "../../transcript/timeline.ts";
import { contentOf, type Description, describe } from "./conventions.ts";

interface SpanIds {
  traceId: string;
  spanId: string;
}

/** A span that has ended, ready to send. */
export interface TraceSpan extends Description, SpanIds {
  parentId?: string;
  start: number;
  end: number;
  /** Why it failed, as text that may quote a tool or a model. */
  message?: string;
}

const PAGE = 200;

const traceIdOf = (session: string, turn: number) => hash("sha256", `${session} ${turn}`).slice(0, 32);

/** A step makes several spans, so their ids share one hash. */
function spanIdsOf(session: string): (seq: number) => string {
  const digest = hash("sha256", session);
  const [high, low] = [digest.slice(0, 8), Number.parseInt(digest.slice(8, 16), 16)];
  return (seq) => high + ((low ^ seq) >>> 0).toString(16).padStart(8, "0");
}

/** Reads a log from `state` to its end, and returns the spans that ended. `cached` events need no read. */
export async function endedSpans(store: Store, row: SessionRow, state: TimelineState, cached: Event[] = []) {
  let spans: Span[] = [];
  const take = (event: Event) => {
    spans.push(...advance(state, event));
    // What a fork inherited is in the original's traces.
    if (event.type === "session.forked") spans = [];
  };
  if (cached.length && cached.every(({ seq }, index) => seq === state.seq + index + 1)) cached.forEach(take);
  else for await (const stored of eventsOf(store, row, state.seq)) take(decodeEvent({ ...stored, content: undefined }));
  // A child's own turn stands for it.
  return spans.filter(({ kind }) => kind !== "child");
}

/** A turn of a root session is one trace, with the turns of all its descendants. */
export async function traceSpans(store: Store, row: SessionRow, spans: Span[], content: boolean): Promise<TraceSpan[]> {
  const origin = spans.length ? await originOf(store, row) : undefined;
  const owner = spans.some(({ user }) => !user) ? await rootOwner(store, row) : undefined;
  const spanIdOf = spanIdsOf(row.id);
  const traceIds = new Map<number, string>();
  const log = new Log(store, row);
  const exported: TraceSpan[] = [];
  for (const span of spans) {
    const { seq, turn = seq, parent, start, end = start } = span;
    const above = origin ?? parseTraceparent(span.trace);
    const traceId = above?.traceId ?? traceIds.get(turn) ?? traceIdOf(row.id, turn);
    traceIds.set(turn, traceId);
    const { name, client, attributes } = describe(span, row, owner);
    if (content) Object.assign(attributes, await contentOf(span, log));
    const parentId = parent ? spanIdOf(parent) : above?.spanId;
    const message = content ? span.error?.message : undefined;
    exported.push({ name, client, attributes, traceId, spanId: spanIdOf(seq), parentId, start, end, message });
  }
  return exported;
}

/** The span of the call that spawned a session. */
async function originOf(store: Store, row: SessionRow): Promise<SpanIds | undefined> {
  const parent = row.parent && (await store.find(row.tenant, { id: row.parent }));
  if (!parent) return undefined;
  const created = await new Log(store, row).at(1);
  if (created.type !== "session.created" || !created.data.parent) return undefined;
  const call = seqOf(created.data.parent.call);
  const traceId = (await originOf(store, parent))?.traceId ?? (await traceOfCall(store, parent, call));
  return { traceId, spanId: spanIdsOf(parent.id)(call) };
}

async function traceOfCall(store: Store, row: SessionRow, call: number): Promise<string> {
  for (let end = call; end > 0; end -= PAGE) {
    const page = await store.read(row, Math.max(0, end - PAGE), Math.min(end, PAGE));
    const start = page.findLast(({ type }) => type === "turn.started" || type === "session.forked");
    if (start) return parseTraceparent(JSON.parse(start.data).trace)?.traceId ?? traceIdOf(row.id, start.seq);
  }
  return traceIdOf(row.id, call);
}
