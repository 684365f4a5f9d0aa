import type { Span } from "../../src/transcript/timeline.ts";
import type { Address } from "../api.ts";
import { duration } from "../format.ts";
import { Empty } from "../parts/states.tsx";
import { open, sessionHref } from "../place.ts";

/** A longer pause is drawn as this long, or a night's wait for an approval would flatten all else. */
const LONGEST_PAUSE = 10_000;
const KINDS = ["model", "call", "wait", "child", "crash"];

export function Timeline({ address, spans }: { address: Address; spans: Span[] }) {
  const shown = spans.filter((span) => span.kind !== "call" || !["wait", "spawn"].includes(span.callKind));
  if (!shown.length)
    return (
      <Empty icon="usage" title="Nothing has run yet">
        Requests, calls and waits appear here as they begin.
      </Empty>
    );
  const placeOf = scaleOf(shown);
  return (
    <div class="timeline">
      <ul class="legend" aria-label="Colours">
        {KINDS.map((kind) => (
          <li key={kind} data-kind={kind}>
            {kind}
          </li>
        ))}
      </ul>
      <ol>
        {shown.map((span) => {
          const [left, right] = [placeOf(span.start), span.end === undefined ? 100 : placeOf(span.end)];
          const isFailure = span.status && !["ok", "completed", "approve", "done"].includes(span.status);
          return (
            <li key={span.seq} data-kind={span.kind}>
              <Label address={address} span={span} />
              <span class="track">
                <i
                  class={span.end === undefined ? "open" : undefined}
                  style={{ left: `${left}%`, width: `${right - left}%` }}
                />
              </span>
              <small class={isFailure ? "bad" : undefined}>
                {isFailure && span.kind !== "crash"
                  ? span.status
                  : span.end === undefined
                    ? "open"
                    : duration(span.end - span.start)}
              </small>
            </li>
          );
        })}
      </ol>
    </div>
  );
}

function Label({ address, span }: { address: Address; span: Span }) {
  switch (span.kind) {
    case "model":
      return (
        <button type="button" class="clipped" onClick={() => open({ request: `${span.seq}` })}>
          {span.step ? `Step ${span.step}` : "Compaction"}
        </button>
      );
    case "child":
      return (
        <a class="clipped" href={sessionHref({ ...address, session: span.name })}>
          Child {span.name}
        </a>
      );
    case "turn":
      return (
        <strong class="clipped">
          Turn <small>{new Date(span.start).toLocaleTimeString([], { timeStyle: "short" })}</small>
        </strong>
      );
    case "wait":
      return <span class="clipped">{span.waitKind.replace("-", " ")}</span>;
    case "call":
      return (
        <span class="clipped">
          {span.name}
          {span.attempts > 1 && ` ×${span.attempts}`}
        </span>
      );
    case "crash":
      return <span class="clipped bad">Crash</span>;
  }
}

/** From a time to its place across the track, in percent. */
function scaleOf(spans: Span[]): (time: number) => number {
  const times = spans.flatMap(({ start, end = start }) => [start, end]).sort((one, other) => one - other);
  const places = new Map<number, number>();
  let length = 0;
  for (const [index, time] of times.entries()) {
    length += Math.min(time - (times[index - 1] ?? time), LONGEST_PAUSE);
    places.set(time, length);
  }
  const room = spans.some(({ end }) => end === undefined) ? 85 : 98;
  return (time) => (room * (places.get(time) ?? 0)) / (length || 1);
}
