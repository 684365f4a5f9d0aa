import type { ComponentChildren } from "preact";
import { dataOf, type Part, textOf } from "../../src/core/content.ts";
import { callId, type Event } from "../../src/core/events.ts";
import type { Span } from "../../src/observe/timeline.ts";
import type { Address } from "../api.ts";
import { duration, gist, pretty } from "../format.ts";
import { Code, Fields, Picture } from "../parts/code.tsx";
import { Icon } from "../parts/icon.tsx";
import { Markdown } from "../parts/markdown.tsx";
import { Empty } from "../parts/states.tsx";
import { refine, sessionHref } from "../place.ts";
import { AppFrame } from "./app-frame.tsx";
import type { Streaming } from "./log.ts";

interface Props {
  address: Address;
  events: Event[];
  spans: Span[];
  streaming: Streaming;
  running: boolean;
}

/** The stretch of the log that is loaded, with ways to look things up in it. */
interface Stretch extends Props {
  contentOf(seq?: number): Part[] | undefined;
  begunAt: Map<number, Span>;
  endedAt: Map<number | undefined, Span>;
  childOf: Map<number | undefined, string>;
}

export function Conversation(props: Props) {
  const { events, spans, streaming, running } = props;
  const stretch: Stretch = { ...props, contentOf, begunAt: new Map(), endedAt: new Map(), childOf: new Map() };
  function contentOf(seq = 0): Part[] | undefined {
    const event = events[seq - (events[0]?.seq ?? 1)];
    if (event?.type === "call.finished" && !event.content) return contentOf(event.data.from);
    return event?.type === "call.requested" && !event.content ? contentOf(event.data.order) : event?.content;
  }
  for (const span of spans) {
    stretch.begunAt.set(span.seq, span);
    if (span.kind === "model") stretch.endedAt.set(span.endSeq, span);
    if (span.kind === "child") stretch.childOf.set(span.parent, span.name);
  }
  const entries = events.flatMap((event) => {
    const entry = entryOf(event, stretch);
    return entry ? <li key={event.seq}>{entry}</li> : [];
  });
  if (!entries.length && !running)
    return (
      <Empty icon="send" title="Nothing has been said yet">
        Send the first message below.
      </Empty>
    );
  return (
    <ol class="conversation">
      {entries}
      {streaming.text && (
        <li>
          <Markdown text={streaming.text} />
        </li>
      )}
      {running && (
        <li>
          <p class="working" role="status">
            {streaming.notice ?? "Working"}
          </p>
        </li>
      )}
    </ol>
  );
}

const ANSWERS = {
  approve: "Approved",
  deny: "Denied",
  done: "Answered",
  retry: "Told to run again",
  failed: "Marked as failed",
};
const REPLACEMENTS = {
  cleared: "Old results were cleared from the prompt",
  compacted: "The conversation was compacted",
  rewound: "The conversation was taken back to an earlier point",
};

const aside = (words: ComponentChildren, tone = "") => <p class={`aside ${tone}`}>{words}</p>;

function entryOf(event: Event, stretch: Stretch): ComponentChildren {
  const words = textOf(event.content);
  switch (event.type) {
    case "message.received":
      return (
        <div class="message">
          <p class="verbatim">{words}</p>
          <Pictures parts={event.content} />
        </div>
      );
    case "model.replied":
      return reply(event, stretch.endedAt.get(event.seq));
    case "call.requested":
      if (event.data.kind === "spawn" && stretch.childOf.has(event.seq)) return childLink(event.seq, stretch);
      return event.data.kind !== "wait" && <Call event={event} stretch={stretch} />;
    case "note.added":
      return (
        <details class="note">
          <summary>Note to the model{event.data.topic && `: ${event.data.topic}`}</summary>
          <Code text={words} />
        </details>
      );
    case "wait.answered":
      return aside(
        `${ANSWERS[event.data.answer]}${event.data.by ? ` by ${event.data.by}` : ""}${words && `: ${words}`}`,
      );
    case "message.screened":
      return words && aside(`A guardrail ${event.data.blocked ? "blocked" : "rewrote"} the message: ${words}`);
    case "signal.received":
      return aside(`The signal ${event.data.name} arrived`);
    case "context.replaced":
      return aside(REPLACEMENTS[event.data.cause]);
    case "session.forked":
      return aside(
        <span>
          Forked from{" "}
          <a href={sessionHref({ ...stretch.address, session: event.data.session })}>{event.data.session}</a>
        </span>,
      );
    case "epoch.opened":
      return (
        stretch.begunAt.has(event.seq) &&
        aside(
          <span>
            <Icon name="crash" /> The process stopped here, and another carried on
          </span>,
          "bad",
        )
      );
    case "run.failed":
      return aside(event.data.message, "bad");
    case "turn.ended":
      if (event.data.status === "completed") return words && aside(`The final answer: ${words}`);
      return aside(event.data.error?.message ?? "The turn was interrupted", event.data.error && "bad");
    default:
      return null;
  }
}

function reply({ content = [] }: Event<"model.replied">, span?: Span) {
  const step = span?.kind === "model" ? span.step : undefined;
  if (span && !step) return null;
  const reasoning = content.flatMap((part) => (part.type === "reasoning" ? part.text : [])).join("\n");
  return (
    <div class="reply">
      {span && (
        <button
          type="button"
          class="step"
          aria-label={`Inspect step ${step}`}
          title="See what the model saw"
          onClick={() => refine({ request: `${span.seq}` })}
        >
          {step}
        </button>
      )}
      {reasoning && (
        <details class="note">
          <summary>Reasoning</summary>
          <Markdown text={reasoning} />
        </details>
      )}
      {textOf(content) && <Markdown text={textOf(content)} />}
    </div>
  );
}

function childLink(seq: number, { address, childOf }: Stretch) {
  const session = childOf.get(seq) ?? "";
  return (
    <p class="child clipped">
      Child session <a href={sessionHref({ ...address, session })}>{session}</a>
    </p>
  );
}

const Pictures = ({ parts = [] }: { parts?: Part[] }) => (
  <>{parts.map((part) => part.type === "image" && <Picture image={part} />)}</>
);

function Call({ event: { seq, data }, stretch }: { event: Event<"call.requested">; stretch: Stretch }) {
  const span = stretch.begunAt.get(seq);
  const input = dataOf(stretch.contentOf(seq));
  const result = span?.status === "forked" ? undefined : stretch.contentOf(span?.endSeq);
  const output = span?.status ? undefined : stretch.streaming.outputs[callId(seq)];
  const outcome =
    span?.kind === "call" && span.status === "ok" ? duration(span.ran || (span.end ?? 0) - span.start) : span?.status;
  return (
    <div class={`call card ${data.parent ? "nested" : ""}`}>
      <details>
        <summary>
          <Icon name="open" />
          <strong class="clipped">{data.name}</strong>
          <span class="clipped">{gist(input)}</span>
          <small class={span?.status === "ok" || !outcome ? undefined : "bad"}>{outcome ?? "open"}</small>
        </summary>
        <Fields value={input} />
        {textOf(result) && <Code text={pretty(dataOf(result))} />}
        <Pictures parts={result} />
      </details>
      {output && <Code text={output} />}
      {result?.map((part) => {
        if (part.type !== "detail") return null;
        if (part.kind === "diff") return <Code text={String(part.value)} diff />;
        return part.kind === "mcp-app" && <AppFrame tool={data.name} app={Object(part.value)} />;
      })}
    </div>
  );
}
