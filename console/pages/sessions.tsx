import { useEffect, useRef, useState } from "preact/hooks";
import type { Listed } from "../../src/host/lists.ts";
import { get, post } from "../api.ts";
import { ago, dollars, grouped } from "../format.ts";
import { useListing } from "../loading.ts";
import { Composer } from "../parts/composer.tsx";
import { Dialog } from "../parts/dialog.tsx";
import { Icon } from "../parts/icon.tsx";
import { DayField, Select } from "../parts/select.tsx";
import { Empty, Loading, LoadProblem, Problem, StateBadge } from "../parts/states.tsx";
import { href, type Query, replaceQuery, sessionHref } from "../place.ts";
import { useSearch } from "../search.ts";
import { useChart } from "../usage/report.ts";
import { can } from "../viewer.ts";

/** The usual ones. Any other joins them once a listed session has it. */
const FAILURES = [
  "limit-steps",
  "limit-tokens",
  "limit-cost",
  "limit-time",
  "model-auth",
  "model-quota",
  "model-refused",
  "model-unavailable",
  "model-unreachable",
  "blocked",
];

const TYPING_MS = 200;

const STATES = ["running", "waiting", "failed", "stuck", "suspended", "idle"];

/** The address's filters, as the server takes them. Its days are the viewer's own. */
function filtersOf({ state, agent, tenant, error, since, until }: Query): Query {
  const instant = (day: string | undefined, time: string) => day && (new Date(`${day}T${time}`).toJSON() ?? day);
  const dates = { since: instant(since, "00:00"), until: instant(until, "23:59:59.999") };
  return {
    ...(state === "failed" || state === "stuck" ? { [state]: "true" } : { state }),
    agent,
    tenant,
    error,
    ...dates,
  };
}

/** Lists each session that was found once, with its excerpt. Those in the `live` list get their current status. */
function merged(found: Listed[], live: Listed[]): Listed[] {
  const all = new Map(found.map((listed) => [sessionHref(listed), listed]));
  for (const listed of live) {
    const match = all.get(sessionHref(listed));
    if (match) all.set(sessionHref(listed), { ...listed, excerpt: match.excerpt });
  }
  return [...all.values()].sort((one, other) => other.updatedAt - one.updatedAt);
}

export function SessionsPage({ query, operator }: { query: Query; operator: boolean }) {
  const search = query.search?.trim() || undefined;
  const filters = filtersOf(query);
  const { value, error, stale, more } = useListing("sessions", filters);
  const named = useSearch("search", search, filters);
  const said = useSearch("said", search, filters);
  const live = (!stale && value?.sessions) || [];
  const sessions = search ? merged([...named.sessions, ...said.sessions], live) : live;
  const hasOlder = Boolean(search ? named.more || said.more : !stale && value?.next);
  const isSearching = named.isSearching || said.isSearching;
  const searchError = named.error ?? said.error;
  function showOlder() {
    if (!search) more();
    named.more?.();
    said.more?.();
  }
  const [starting, setStarting] = useState(false);
  return (
    <div class="page">
      <header class="page-head">
        <h1>Sessions</h1>
        {can("write") && (
          <button type="button" class="primary" onClick={() => setStarting(true)}>
            New session
          </button>
        )}
      </header>
      <Filters query={query} operator={operator} sessions={value?.sessions ?? []} />
      <LoadProblem error={error} />
      <Problem error={searchError} />
      {sessions[0] && <SessionTable sessions={sessions} operator={operator} />}
      {(stale ? !error : isSearching) && <Loading />}
      {!stale &&
        !isSearching &&
        !searchError &&
        !sessions[0] &&
        (search || Object.values(filters).some(Boolean) ? (
          <Empty icon="search" title={hasOlder ? "No recent session matches" : "No session matches"}>
            Search looks in names, messages and replies. <a href={href(["sessions"])}>Clear the filters</a>
          </Empty>
        ) : (
          <Empty icon="sessions" title="No sessions yet">
            Start one here, or with <code>perdure run</code>. To look around with sample sessions, run{" "}
            <code>perdure demo --console</code>.
          </Empty>
        ))}
      {hasOlder && (
        <button type="button" class="more" onClick={showOlder}>
          {search ? "Search" : "Show"} older sessions
        </button>
      )}
      {starting && <NewSession onClose={() => setStarting(false)} />}
    </div>
  );
}

function Filters({ query, operator, sessions }: { query: Query; operator: boolean; sessions: Listed[] }) {
  const box = useRef<HTMLInputElement>(null);
  const typing = useRef<number>();
  const failures = useRef(new Set(FAILURES)).current;
  const used = useChart({ by: ["tenant", "agent"] }, 0);
  const known = (name: "agent" | "tenant") => [...sessions, ...(used.value?.rows ?? [])].map((row) => row[name]).sort();
  for (const { error } of sessions) if (error) failures.add(error.code);
  useEffect(() => {
    if (box.current && box.current !== document.activeElement) box.current.value = query.search ?? "";
  }, [query.search]);
  useEffect(() => {
    function focus(event: KeyboardEvent) {
      if (event.key !== "/" || (event.target as Element).matches("input, textarea")) return;
      event.preventDefault();
      box.current?.focus();
    }
    addEventListener("keydown", focus);
    return () => removeEventListener("keydown", focus);
  }, []);
  useEffect(() => () => clearTimeout(typing.current), []);
  function search(text: string) {
    clearTimeout(typing.current);
    typing.current = window.setTimeout(() => replaceQuery({ search: text }), TYPING_MS);
  }
  return (
    <search class="filters">
      <div class="search">
        <Icon name="search" />
        <input
          ref={box}
          type="search"
          maxLength={256}
          aria-label="Search sessions"
          placeholder="Search sessions"
          onInput={({ currentTarget }) => search(currentTarget.value)}
        />
        <kbd>/</kbd>
      </div>
      <Select label="State" name="state" query={query} unset="Any state" options={STATES} />
      <Select label="Agent" name="agent" query={query} unset="Any agent" options={known("agent")} />
      {operator && <Select label="Tenant" name="tenant" query={query} unset="Any tenant" options={known("tenant")} />}
      <Select label="Kind of failure" name="error" query={query} unset="Any result" options={[...failures].sort()} />
      <DayField label="Updated from" value={query.since} onChange={(since) => replaceQuery({ since })} />
      <DayField label="Updated to" value={query.until} onChange={(until) => replaceQuery({ until })} />
    </search>
  );
}

function SessionTable({ sessions, operator }: { sessions: Listed[]; operator: boolean }) {
  return (
    <table class="card rows sessions">
      <thead>
        <tr>
          <th>Session</th>
          <th>State</th>
          <th class="wide">Agent</th>
          {operator && <th class="wide">Tenant</th>}
          <th class="number wide">Steps</th>
          <th class="number wide">Cost</th>
          <th class="number wide">Updated</th>
        </tr>
      </thead>
      <tbody>
        {sessions.map((listed) => (
          <tr key={`${listed.tenant}/${listed.session}`}>
            <td>
              <a class="clipped" href={sessionHref(listed)}>
                {listed.title ?? listed.session}
              </a>
              <small class="clipped">
                {listed.session}
                {listed.error && <span class="bad"> · {listed.error.code}</span>}
              </small>
              {listed.excerpt && listed.excerpt !== listed.title && (
                <small class="clipped excerpt">{listed.excerpt}</small>
              )}
            </td>
            <td>
              <StateBadge status={listed} />
              <small class="narrow">
                {listed.usage.cost !== undefined && `${dollars(listed.usage.cost)} · `}
                {ago(listed.updatedAt)}
              </small>
            </td>
            <td class="wide clipped">
              {listed.agent} <small>{listed.version}</small>
            </td>
            {operator && <td class="wide clipped">{listed.tenant}</td>}
            <td class="number wide">{grouped(listed.steps)}</td>
            <td class="number wide">{dollars(listed.usage.cost)}</td>
            <td class="number wide muted">{ago(listed.updatedAt)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function NewSession({ onClose }: { onClose(): void }) {
  const name = useRef<string>();
  async function send(text: string, key: string) {
    // Named after its first message's key, so that sending that again after a reload starts no second session.
    name.current ??= `web-${key
      .split("-", 2)
      .map((part) => Number(part).toString(36))
      .join("")}`;
    const session = name.current;
    await post(["sessions", session, "messages"], { body: { text }, key });
    const { tenant } = await get<{ tenant: string }>(["me"]);
    location.assign(sessionHref({ tenant, session }));
  }
  return (
    <Dialog title="New session" onClose={onClose}>
      <Composer name="new session" placeholder="What should the agent do?" onSend={send} autofocus />
    </Dialog>
  );
}
