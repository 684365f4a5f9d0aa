// One step: what the model saw, and the ways to try it differently.

import { useState } from "preact/hooks";
import type { Head } from "../../src/host/console.ts";
import type { InspectedRequest } from "../../src/host/inspect.ts";
import { getAbout, postTo } from "../api.ts";
import { counted, dollars, grouped, percent } from "../format.ts";
import { useAction, useLoaded } from "../loading.ts";
import { Code, Picture } from "../parts/code.tsx";
import { Dialog } from "../parts/dialog.tsx";
import { Icon } from "../parts/icon.tsx";
import { Markdown } from "../parts/markdown.tsx";
import { Loading, Problem } from "../parts/states.tsx";
import { Tabs } from "../parts/tabs.tsx";
import { close, replaceQuery, sessionHref } from "../place.ts";
import { can } from "../viewer.ts";
import type { useLog } from "./log.ts";
import { Replay } from "./replay.tsx";

/** How many blocks of a prompt are drawn at first, from its end. */
const SHOWN = 200;

const TABS = { prompt: "Prompt", body: "Exact body", fork: "Fork", replay: "Replay" };

interface Props {
  head: Head;
  seq: string;
  tab?: string;
  operator: boolean;
  log: Pick<ReturnType<typeof useLog>, "spans" | "items" | "notice">;
}

export function Inspector({ head, seq, tab, operator, log }: Props) {
  const endSeq = log.spans.find((span) => span.seq === Number(seq))?.endSeq;
  const { value, error } = useLoaded(
    (signal) => getAbout<InspectedRequest>(head, ["requests", seq], { signal }),
    seq,
    0,
    endSeq,
  );
  const streamed = log.items?.find((item) => item.id === `reply${seq}`);
  const step = value?.usage && value.step;
  const views: (keyof typeof TABS)[] = ["prompt", "body"];
  if (step && !head.parent && can("write")) views.push("fork");
  if (step && operator) views.push("replay");
  const view = views.find((name) => name === tab) ?? "prompt";
  return (
    <Dialog drawer title={value?.step ? `Step ${value.step}` : "Model request"} onClose={() => close("request", "tab")}>
      <Problem error={error} />
      {!value && !error && <Loading />}
      {value && (
        <>
          <Problem error={value.problem ? { message: value.problem } : undefined} />
          {value.open && (
            <p class="working" role="status">
              {head.state === "running"
                ? (log.notice?.text ?? "The model is replying")
                : "No process is running this request"}
            </p>
          )}
          <Figures request={value} />
          <Reply text={value.open && streamed?.kind === "reply" ? streamed.text : value.reply} />
          <Tabs names={views} labels={TABS} chosen={view} onChoose={(tab) => replaceQuery({ tab })} />
          {view === "prompt" && <Prompt request={value} />}
          {view === "body" && <Code text={value.body} />}
          {view === "fork" && step && <Fork head={head} step={step} />}
          {view === "replay" && step && <Replay head={head} step={step} request={value} />}
        </>
      )}
    </Dialog>
  );
}

const Reply = ({ text }: { text: string }) =>
  text ? (
    <details class="note" open>
      <summary>Reply</summary>
      <Markdown text={text} />
    </details>
  ) : null;

function Figures({ request: { model, usage, analysis } }: { request: InspectedRequest }) {
  const breaks = analysis.breaks.filter(({ request }) => request === analysis.request);
  const share = usage?.inputTokens ? usage.cachedTokens / usage.inputTokens : 0;
  const figures = {
    Model: model,
    "Input tokens": `${analysis.counted ? "" : "about "}${grouped(analysis.tokens)}`,
    Cached: usage ? percent(share) : "–",
    "Output tokens": usage ? grouped(usage.outputTokens) : "–",
    Cost: dollars(usage?.cost),
  };
  return (
    <>
      <dl class="figures">
        {Object.entries(figures).map(([name, figure]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{figure}</dd>
          </div>
        ))}
      </dl>
      {breaks.map(({ reason, uncachedTokens }) => (
        <p key={reason} class="notice">
          <Icon name="alert" />
          <span>
            <strong>The cache broke here.</strong> {reason}.
            {uncachedTokens !== undefined && ` ${counted(uncachedTokens, "token")} had to be read afresh.`}
          </span>
        </p>
      ))}
      {!breaks.length && (
        <p class="muted">
          {analysis.request > 1
            ? "The prefix held: this request extends the one before it."
            : "This is the session's first request."}
        </p>
      )}
    </>
  );
}

function Prompt({ request: { blocks, analysis } }: { request: InspectedRequest }) {
  const [from, setFrom] = useState(Math.max(0, blocks.length - SHOWN));
  return (
    <>
      <ul class="facts">
        {analysis.parts.slice(0, 5).map(({ name, tokens }) => (
          <li key={name}>
            {name} {percent(tokens / analysis.tokens)}
          </li>
        ))}
      </ul>
      {from > 0 && (
        <button type="button" class="more" onClick={() => setFrom(0)}>
          Show the first {counted(from, "part")}
        </button>
      )}
      <ol class="prompt">
        {blocks.slice(from).map(({ label, text, image, cached }, index) => (
          <li key={from + index} class={cached ? "cached" : "fresh"} style={{ "--cached": percent(cached) }}>
            <details open={cached < 1 && !label.startsWith("Tool ")}>
              <summary>
                <strong>{label}</strong>
                <span class="clipped muted">{text.slice(0, 200)}</span>
                <small>{cached === 1 ? "cached" : cached ? "partly cached" : "not cached"}</small>
              </summary>
              {image ? <Picture image={image} /> : <Code text={text} />}
            </details>
          </li>
        ))}
      </ol>
      <small>The model's server counts cached tokens. Where they end is estimated from that count.</small>
    </>
  );
}

function Fork({ head, step }: { head: Head; step: number }) {
  const { busy, error, run } = useAction();
  function submit(event: SubmitEvent & { currentTarget: HTMLFormElement }) {
    event.preventDefault();
    const session = String(new FormData(event.currentTarget).get("name")).trim();
    run(async () => {
      await postTo(head, ["fork"], { name: session, step });
      location.assign(sessionHref({ tenant: head.tenant, session }));
    });
  }
  return (
    <form class="stack" onSubmit={submit}>
      <p class="muted">
        Copies the session to the end of step {step}. The copy goes its own way with your next message, on the same
        files.
      </p>
      <label>
        Name of the copy
        <input name="name" defaultValue={`${head.session}-from-${step}`} required />
      </label>
      <Problem error={error} />
      <button type="submit" class="primary" disabled={busy}>
        Fork from step {step}
      </button>
    </form>
  );
}
