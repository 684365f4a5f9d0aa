import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { dataOf, type Part, textOf } from "../../src/core/content.ts";
import { seqOf } from "../../src/core/events.ts";
import { describeAnswer } from "../../src/transcript/asking.ts";
import {
  type CallItem,
  callName,
  exitCodeOf,
  type Item,
  type NoticeItem,
  type TextItem,
} from "../../src/transcript/items.ts";
import type { Span } from "../../src/transcript/timeline.ts";
import type { Address } from "../api.ts";
import { duration, gist, pretty } from "../format.ts";
import { keptOpen } from "../kept.ts";
import { Code, Fields, Picture } from "../parts/code.tsx";
import { Icon } from "../parts/icon.tsx";
import { Markdown } from "../parts/markdown.tsx";
import { Empty } from "../parts/states.tsx";
import { open, sessionHref } from "../place.ts";
import { AppFrame } from "./app-frame.tsx";

interface Props {
  address: Address;
  items: Item[];
  /** They number the steps and time the calls. */
  spans: Span[];
  notice?: { text: string; until?: number };
  running: boolean;
}

const OUTPUT_SHOWN = 4000;

export function Conversation({ address, items, spans, notice, running }: Props) {
  const begunAt = new Map(spans.map((span) => [span.seq, span]));
  const textsOf = new Map(
    items.flatMap((item) => (item.kind === "reply" || item.kind === "reasoning" ? [[item.id, item] as const] : [])),
  );
  const entries = items.flatMap((item) => {
    let entry: ComponentChildren;
    if (item.kind === "step") {
      // A step's number stands beside its text, so they are drawn together.
      const [reasoning, reply] = ["reasoning", "reply"].map((kind) => textsOf.get(kind + item.request));
      for (const text of [reasoning, reply]) textsOf.delete(text?.id ?? "");
      const shown = item.purpose === "step" && (item.usage || reasoning || reply);
      entry = shown && <Reply span={item.usage && begunAt.get(item.request)} reasoning={reasoning} reply={reply} />;
    } else if (item.kind === "reply") entry = textsOf.has(item.id) && <Reply reply={item} />;
    else entry = entryOf(item, address, begunAt.get(seqOf(item.id)));
    return entry ? <li key={item.id}>{entry}</li> : [];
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
      {running && (
        <li>
          <p class="working" role="status">
            {notice?.text ?? "Working"} {notice?.until && <Countdown until={notice.until} />}
          </p>
        </li>
      )}
    </ol>
  );
}

/** Hidden from screen readers, which would read out every second. */
function Countdown({ until }: { until: number }) {
  const [now, setNow] = useState(Date.now());
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 500);
    return () => clearInterval(timer);
  }, []);
  return <span aria-hidden="true">{until > now && `(${Math.ceil((until - now) / 1000)} s left)`}</span>;
}

const aside = (text: ComponentChildren, tone = "") => <p class={`aside ${tone}`}>{text}</p>;

function entryOf(item: Item, address: Address, span?: Span): ComponentChildren {
  switch (item.kind) {
    case "message":
      if (item.order) return null;
      return (
        <>
          <div class={`message ${item.queued ? "queued" : ""}`}>
            <p class="verbatim">{textOf(item.parts)}</p>
            <Pictures parts={item.parts} />
          </div>
          {item.queued && <small class="unread">Queued for the next {item.queued}</small>}
        </>
      );
    case "input":
      return (
        <div class="call card">
          <Code text={`${item.tool} ${item.text.slice(-OUTPUT_SHOWN)}`} />
        </div>
      );
    case "call":
      return (
        <>
          {item.child ? (
            <Child address={address} child={item.child} ended={item.endedAt !== undefined} />
          ) : (
            item.callKind !== "wait" && <Call item={item} span={span} />
          )}
          {item.asks.map((ask) => ask.answer && aside(`${describeAnswer(ask)}${ask.text ? `: ${ask.text}` : ""}`))}
        </>
      );
    case "note":
      return (
        <details class="note" {...keptOpen(item.id)}>
          <summary>Note to the model{item.topic && `: ${item.topic}`}</summary>
          <Code text={item.text} />
        </details>
      );
    case "notice":
      return aside(noticeText(item, address), item.level === "error" || item.code === "crash" ? "bad" : "");
    default:
      return null;
  }
}

function noticeText({ code, text, session }: NoticeItem, address: Address) {
  if (session)
    return (
      <span>
        Forked from <a href={sessionHref({ ...address, session })}>{session}</a>
      </span>
    );
  return (
    <span>
      {code === "crash" && <Icon name="crash" />} {text}
    </span>
  );
}

function Reply({ span, reasoning, reply }: { span?: Span; reasoning?: TextItem; reply?: TextItem }) {
  const step = span?.kind === "model" ? span.step : undefined;
  return (
    <div class="reply">
      {span && (
        <button
          type="button"
          class="step"
          aria-label={`Inspect step ${step}`}
          title="See what the model saw"
          onClick={() => open({ request: `${span.seq}` })}
        >
          {step}
        </button>
      )}
      {reasoning && (
        <details class="note" {...keptOpen(reasoning.id)}>
          <summary>Reasoning</summary>
          <Markdown text={reasoning.text} />
        </details>
      )}
      {reply?.text && <Markdown text={reply.text} />}
      {reply?.sources?.map(({ url, title }) => (
        <p key={url} class="child clipped">
          <a href={url} target="_blank" rel="noreferrer noopener">
            {title ? `${title}: ${url}` : url}
          </a>
        </p>
      ))}
    </div>
  );
}

type ChildItems = NonNullable<CallItem["child"]>;

function Child({ address, child: { session, items }, ended }: { address: Address; child: ChildItems; ended: boolean }) {
  const latest = ended ? undefined : items.findLast((item) => item.kind === "call" && item.callKind === "tool");
  return (
    <p class="child clipped">
      Child session <a href={sessionHref({ ...address, session })}>{session}</a>
      {latest?.kind === "call" && ` · ${latest.tool} ${gist(latest.input)}`}
    </p>
  );
}

const Pictures = ({ parts = [] }: { parts?: Part[] }) => (
  <>
    {parts.map((part) => part.type === "image" && <Picture image={part} />)}
    {parts.map((part) => part.type === "file" && <p class="clipped">Attached: {part.name ?? part.mediaType}</p>)}
  </>
);

function Call({ item, span }: { item: CallItem; span?: Span }) {
  const { tool, input, status, result, output, endedAt } = item;
  const exitCode = exitCodeOf(item);
  const failure = endedAt === undefined ? undefined : status !== "ok" ? status : exitCode && `exit code ${exitCode}`;
  const time = span?.kind === "call" && span.end ? duration(span.ran || span.end - span.start) : "open";
  return (
    <div class={`call card ${item.parent ? "nested" : ""}`}>
      <details {...keptOpen(item.id)}>
        <summary>
          <Icon name="open" />
          <strong class="clipped">{callName(item)}</strong>
          <span class="clipped">{gist(input)}</span>
          <small class={failure ? "bad" : undefined}>{failure || time}</small>
        </summary>
        <Fields value={input} />
        {textOf(result) && <Code text={pretty(dataOf(result))} />}
        <Pictures parts={result} />
      </details>
      {output && <Code text={output.slice(-OUTPUT_SHOWN)} />}
      {result.map((part) => {
        if (part.type !== "detail") return null;
        if (part.kind === "diff") return <Code text={String(part.value)} diff />;
        return part.kind === "mcp-app" && <AppFrame tool={tool} app={Object(part.value)} />;
      })}
    </div>
  );
}
