import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Event } from "../../src/core/events.ts";
import type { Head } from "../../src/host/console.ts";
import { type Address, getAbout, isUnreachable, postTo } from "../api.ts";
import { ChangesPane } from "../changes/page.tsx";
import { compact, counted, dollars, percent } from "../format.ts";
import { useKeptScroll } from "../kept.ts";
import { useAction, useLoaded } from "../loading.ts";
import { Composer } from "../parts/composer.tsx";
import { Empty, Loading, LoadProblem, Problem, StateBadge } from "../parts/states.tsx";
import { href, type Query, sessionHref } from "../place.ts";
import { can } from "../viewer.ts";
import { SessionWaits } from "../waits/session-waits.tsx";
import { Conversation } from "./conversation.tsx";
import { Inspector } from "./inspector.tsx";
import { useLog } from "./log.ts";
import { Timeline } from "./timeline.tsx";
import { ViewTabs, viewOf } from "./views.tsx";
import { WorkflowPane } from "./workflow.tsx";

interface Props {
  address: Address;
  query: Query;
  operator: boolean;
}

export function SessionPage(props: Props) {
  const { address } = props;
  const { value, error, reload } = useLoaded((signal) => getAbout<Head>(address, [], { signal }), "");
  if (error?.status === 404 || (error && !value && !isUnreachable(error))) {
    const cause = error.status === 404 ? `${address.session} may have been renamed or deleted.` : error.message;
    return (
      <Empty icon="alert" title="This session cannot be shown" page>
        {cause} <a href={href(["sessions"])}>See all sessions</a>
      </Empty>
    );
  }
  return value ? <OpenSession {...props} head={value} error={error} reload={reload} /> : <Loading />;
}

function OpenSession(props: Props & { head: Head; error?: Error; reload(): void }) {
  const { address, query, operator, head, error, reload } = props;
  const [first] = useState(head);
  const { events, items, notice, spans, earlier, isPaging } = useLog(address, first, reload);
  const view = viewOf(query);
  const more = earlier && (
    <button type="button" class="more" disabled={isPaging} onClick={earlier}>
      Show earlier
    </button>
  );
  const hint = head.state === "idle" ? "Send a message" : "Steer the next step";
  return (
    <div class="session" data-view={view}>
      <Heading head={head} reload={reload} />
      <ViewTabs view={view} head={head} events={events} />
      {view === "changes" && <ChangesPane head={head} query={query} />}
      {view === "workflow" && <WorkflowPane head={head} query={query} />}
      <div class="pane talk">
        <Scroller label="Conversation">
          {more}
          {items ? (
            <Conversation
              address={address}
              items={items}
              spans={spans}
              notice={notice}
              running={head.state === "running"}
            />
          ) : (
            <Loading />
          )}
          {events && head.state === "suspended" && <Unattended head={head} events={events} />}
          <SessionWaits head={head} onAnswered={reload} />
          <LoadProblem error={error} />
        </Scroller>
        {!head.parent && can("write") && (
          <Composer
            name={`${head.tenant}/${head.session}/${head.createdAt}`}
            placeholder={hint}
            onSend={(text, key) => postTo(address, ["messages"], { text }, key).then(reload)}
          />
        )}
      </div>
      <div class="pane times">
        <Scroller label="Timeline">
          {more}
          {events && <Timeline address={address} spans={spans} />}
        </Scroller>
      </div>
      {query.request && (
        <Inspector
          key={query.request}
          head={head}
          seq={query.request}
          tab={query.tab}
          log={{ spans, items, notice }}
          operator={operator}
        />
      )}
    </div>
  );
}

/** A process that runs the session takes it sooner than this. */
const ATTENDED_MS = 1500;

/** What was sent and is not in the log yet, as under `--no-run`, or when a tenant is at its limit of running sessions. */
function Unattended({ head, events }: { head: Head; events: Event[] }) {
  const [isLong, setLong] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setLong(true), ATTENDED_MS);
    return () => clearTimeout(timer);
  }, []);
  const logged = new Set(events.flatMap(({ type, data }) => (type === "message.received" && data.id) || []));
  const unread = head.unread.filter(({ id = "" }) => !logged.has(id));
  if (!isLong || (head.error && !unread.length)) return null;
  return (
    <ol class="conversation">
      {unread.map(({ id, text }) => (
        <li key={id}>
          <p class="message verbatim">{text}</p>
        </li>
      ))}
      <li>
        <p class="aside" role="status">
          No process is running this session yet. It goes on when one does.
        </p>
      </li>
    </ol>
  );
}

function Heading({ head, reload }: { head: Head; reload(): void }) {
  const { session, tenant, parent, title, state, agent, version, model, steps, usage } = head;
  const { busy, error, run } = useAction();
  const action = (route: string, label: string) =>
    can("write") && (
      <button type="button" disabled={busy} onClick={() => run(() => postTo(head, [route]).then(reload))}>
        {label}
      </button>
    );
  return (
    <header>
      <div>
        <h1>{title ?? session}</h1>
        <StateBadge status={head} />
        {!parent && state === "suspended" && head.error && action("resume", "Try again")}
        {!parent && state === "idle" && head.error?.code.startsWith("call-") && action("retry", "Retry")}
        {!parent && state !== "idle" && action("interrupt", "Interrupt")}
      </div>
      <ul class="facts">
        <li>
          {tenant} / {session}
        </li>
        {parent && (
          <li>
            child of <a href={sessionHref({ tenant, session: parent })}>{parent}</a>
          </li>
        )}
        <li>
          {agent} {version}
        </li>
        {model && <li class="wide">{model}</li>}
        {usage.inputTokens > 0 && (
          <li class="wide">
            {compact(usage.inputTokens + usage.outputTokens)} tokens, {percent(usage.cachedTokens / usage.inputTokens)}{" "}
            cached
          </li>
        )}
        {steps > 0 && <li>{counted(steps, "step")}</li>}
        {usage.cost !== undefined && <li>{dollars(usage.cost)}</li>}
      </ul>
      <Problem error={error} />
    </header>
  );
}

function Scroller({ label, children }: { label: string; children: ComponentChildren }) {
  const box = useKeptScroll<HTMLElement>(label, "end");
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard can scroll only what it can focus
    <section ref={box} class="scroller" aria-label={label} tabIndex={0}>
      <div>{children}</div>
    </section>
  );
}
