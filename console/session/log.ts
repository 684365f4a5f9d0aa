// The end of a session's log, kept up to date. A long session opens as fast as a short one.

import { useEffect, useMemo, useState } from "preact/hooks";
import { pause } from "../../src/client/transport.ts";
import type { Delta, Event } from "../../src/core/events.ts";
import type { Head } from "../../src/host/console.ts";
import type { Item } from "../../src/transcript/items.ts";
import { timeline } from "../../src/transcript/timeline.ts";
import { collect, Transcript } from "../../src/transcript/transcript.ts";
import { type Address, get, remote } from "../api.ts";
import { useKept } from "../kept.ts";

const PAGE = 300;
const RETRY_MS = 1000;
/** Events are drawn in batches, since a fast session makes more of them than a page can draw one by one. */
const DRAW_MS = 50;
/** A process lets go of a session a moment after its last event, and no event tells of that. */
const RELEASE_MS = 400;

interface Shown {
  events: Event[];
  items: Item[];
  notice?: Transcript["notice"];
}

export function useLog(address: Address, first: Head, onChange: () => void) {
  const [shown, setShown] = useState<Shown>();
  const lastPage = Math.max(1, first.seq - PAGE + 1);
  /** The first event to show. When it changes, all is drawn again, and the reply so far is sent again. */
  const [kept, setFrom] = useKept("first event", lastPage);
  const from = Math.min(kept, lastPage);

  useEffect(() => {
    // Kept at once, so that Back finds the same start after the log has grown.
    setFrom(from);
    const left = new AbortController();
    const transcript = new Transcript();
    const items: Item[] = [];
    let events: Event[] = [];
    let batch: (Event | Delta)[] = [];
    const draw = (taken: (Event | Delta)[]) => {
      for (const event of taken) for (const update of transcript.take(event)) collect(items, update);
      const stored = taken.filter((event) => event.type !== "delta");
      if (stored.length) events = [...events, ...stored];
      const { calls, queued, notice } = transcript;
      setShown({ events, items: [...new Set([...items, ...calls.values(), ...queued])], notice });
    };
    const drawing = setInterval(() => {
      const taken = batch;
      batch = [];
      if (taken.length) draw(taken);
      if (!taken.some(({ type }) => /^(turn|wait|run|child)\./.test(type))) return;
      onChange();
      setTimeout(onChange, RELEASE_MS);
    }, DRAW_MS);
    follow(
      address,
      async () => readFrom(address, from, shown?.events ?? [], first.seq),
      left.signal,
      draw,
      (event) => batch.push(event),
    );
    return () => {
      left.abort();
      clearInterval(drawing);
    };
  }, [from]);

  const events = shown?.events;
  const start = events?.[0]?.seq ?? 1;
  const earlier = () => setFrom(Math.max(1, start - PAGE));
  const spans = useMemo(() => spansOf(events ?? [], first), [events]);
  return { ...shown, spans, earlier: start > 1 ? earlier : undefined, isPaging: start > from };
}

/** The events from seq `from` on. Only those before the `known` ones are fetched, or up to `last` if none is known. */
async function readFrom({ tenant, session }: Address, from: number, known: Event[], last: number): Promise<Event[]> {
  const end = known[0] ? known[0].seq - 1 : last;
  const events: Event[] = [];
  for (let after = from - 1; after < end; after += PAGE) {
    const query = { after, limit: Math.min(end - after, PAGE) };
    events.push(...(await get<{ events: Event[] }>(["sessions", session, "log"], { query }, tenant)).events);
  }
  return [...events, ...known.filter(({ seq }) => seq >= from)];
}

async function follow(
  address: Address,
  load: () => Promise<Event[]>,
  signal: AbortSignal,
  onPage: (events: Event[]) => void,
  onEvent: (event: Event | Delta) => void,
) {
  let after: number | undefined;
  for (; !signal.aborted; await pause(RETRY_MS, signal)) {
    try {
      if (after === undefined) {
        const page = await load();
        if (signal.aborted) return;
        onPage(page);
        after = page.at(-1)?.seq ?? 0;
      }
      for await (const event of remote(address).events({ after, follow: true, deltas: true, signal })) {
        if (event.type !== "delta") after = event.seq;
        onEvent(event);
      }
    } catch {
      // The page's poll of the session meets the same error, and shows it.
    }
  }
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
