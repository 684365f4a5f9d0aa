// The end of a session's log, kept up to date. A long session opens as fast as a short one.

import { useEffect, useMemo, useState } from "preact/hooks";
import { pause } from "../../src/client/transport.ts";
import type { Delta, Event } from "../../src/core/events.ts";
import { timeline } from "../../src/observe/timeline.ts";
import type { Head } from "../../src/server/console/mount.ts";
import { type Address, get, remote } from "../api.ts";

const PAGE = 300;
const RETRY_MS = 1000;
/** Events are drawn in batches, since a fast session makes more of them than a page can draw one by one. */
const DRAW_MS = 50;
/** A process lets go of a session a moment after its last event, and no event tells of that. */
const RELEASE_MS = 400;
const OUTPUT_KEPT = 4000;

/** Output that is being made, and that no event holds yet. */
export interface Streaming {
  text: string;
  notice?: string;
  outputs: Record<string, string>;
}

export function useLog(address: Address, first: Head, onChange: () => void) {
  const [events, setEvents] = useState<Event[]>();
  const [streaming, setStreaming] = useState<Streaming>({ text: "", outputs: {} });

  useEffect(() => {
    const left = new AbortController();
    let batch: (Event | Delta)[] = [];
    const drawing = setInterval(() => {
      const taken = batch;
      const stored = taken.filter((event) => event.type !== "delta");
      batch = [];
      if (taken.length) setStreaming((last) => taken.reduce(streamed, last));
      if (stored.length) setEvents((last = []) => [...last, ...stored]);
      if (!stored.some(({ type }) => /^(turn|wait|run|child)\./.test(type))) return;
      onChange();
      setTimeout(onChange, RELEASE_MS);
    }, DRAW_MS);
    follow(address, first.seq, left.signal, setEvents, (event) => batch.push(event));
    return () => {
      left.abort();
      clearInterval(drawing);
    };
  }, []);

  const start = events?.[0]?.seq ?? 1;
  async function earlier() {
    const older = await pageUpTo(address, start - 1);
    setEvents((last = []) => [...older, ...last]);
  }
  const spans = useMemo(() => spansOf(events ?? [], first), [events]);
  return { events, spans, streaming, earlier: start > 1 ? earlier : undefined };
}

async function pageUpTo({ tenant, session }: Address, seq: number): Promise<Event[]> {
  const query = { after: Math.max(0, seq - PAGE), limit: Math.min(seq, PAGE) };
  return (await get<{ events: Event[] }>(["sessions", session, "log"], { query }, tenant)).events;
}

async function follow(
  address: Address,
  seq: number,
  signal: AbortSignal,
  onPage: (events: Event[]) => void,
  onNews: (event: Event | Delta) => void,
) {
  let after: number | undefined;
  for (; !signal.aborted; await pause(RETRY_MS, signal)) {
    try {
      if (after === undefined) onPage(await pageUpTo(address, seq));
      after ??= seq;
      for await (const event of remote(address).events({ after, follow: true, deltas: true, signal })) {
        if (event.type !== "delta") after = event.seq;
        onNews(event);
      }
    } catch {
      // The page's poll of the session meets the same fault, and shows it.
    }
  }
}

function streamed(last: Streaming, event: Event | Delta): Streaming {
  if (event.type === "model.requested" || event.type === "model.replied") return { text: "", outputs: {} };
  if (event.type === "turn.ended" || event.type === "run.failed") return { text: "", outputs: {} };
  if (event.type !== "delta") return last;
  if (event.kind === "output") {
    const output = ((last.outputs[event.call] ?? "") + event.text).slice(-OUTPUT_KEPT);
    return { ...last, outputs: { ...last.outputs, [event.call]: output } };
  }
  if (event.kind === "text") return { ...last, text: last.text + event.text, notice: undefined };
  if (event.kind === "reset") return { ...last, text: "" };
  return event.kind === "notice" ? { ...last, notice: event.text } : last;
}

/** Steps are numbered back from a point where their count is known. */
function spansOf(events: Event[], known: Head) {
  const spans = timeline(events);
  const seen = spans.filter(
    (span) => span.kind === "model" && span.step && span.usage && (span.endSeq ?? 0) <= known.seq,
  );
  const before = Math.max(0, known.steps - seen.length);
  return before ? timeline(events, { steps: before }) : spans;
}
