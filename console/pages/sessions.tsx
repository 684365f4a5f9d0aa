import { useEffect, useRef, useState } from "preact/hooks";
import type { Figures } from "../../src/host/charts.ts";
import type { Listed } from "../../src/host/lists.ts";
import { get, post } from "../api.ts";
import { ago, dollars, grouped } from "../format.ts";
import { useListing, useLoaded, useUntilWhole } from "../loading.ts";
import { Composer } from "../parts/composer.tsx";
import { Dialog } from "../parts/dialog.tsx";
import { Icon } from "../parts/icon.tsx";
import { Select } from "../parts/select.tsx";
import { Empty, Loading, LoadProblem, StateBadge } from "../parts/states.tsx";
import { href, type Query, refine, sessionHref } from "../place.ts";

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

export function SessionsPage({ query, operator }: { query: Query; operator: boolean }) {
  const { search, state, agent, tenant, error: failure } = query;
  const filters = { search, state, agent, tenant, error: failure };
  const { value, error, more } = useListing("sessions", filters);
  const [starting, setStarting] = useState(false);
  return (
    <div class="page">
      <header class="page-head">
        <h1>Sessions</h1>
        <button type="button" class="primary" onClick={() => setStarting(true)}>
          New session
        </button>
      </header>
      <Filters query={query} operator={operator} sessions={value?.sessions ?? []} />
      <LoadProblem error={error} />
      {!value && !error && <Loading />}
      {value?.sessions[0] && <SessionTable sessions={value.sessions} operator={operator} />}
      {value?.sessions.length === 0 &&
        (Object.values(filters).some(Boolean) ? (
          <Empty icon="search" title="No session matches">
            Search looks in names and in the start of the first message.{" "}
            <a href={href(["sessions"])}>Clear the filters</a>
          </Empty>
        ) : (
          <Empty icon="sessions" title="No sessions yet">
            Start one here, or with <code>perdure run</code>. To look around with sample sessions, run{" "}
            <code>perdure demo --console</code>.
          </Empty>
        ))}
      {value?.next && (
        <button type="button" class="more" onClick={more}>
          Show older sessions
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
  const used = useLoaded(
    (signal) => get<Figures>(["console", "usage"], { query: { by: "tenant,agent" }, signal }),
    "",
    0,
  );
  useUntilWhole(used.value, used.reload);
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
  function search(words: string) {
    clearTimeout(typing.current);
    typing.current = window.setTimeout(() => refine({ search: words }), TYPING_MS);
  }
  return (
    <search class="filters">
      <div class="search">
        <Icon name="search" />
        <input
          ref={box}
          type="search"
          aria-label="Search sessions"
          placeholder="Search sessions"
          onInput={({ currentTarget }) => search(currentTarget.value)}
        />
        <kbd>/</kbd>
      </div>
      <Select
        label="State"
        name="state"
        query={query}
        unset="Any state"
        options={["running", "waiting", "suspended", "idle"]}
      />
      <Select label="Agent" name="agent" query={query} unset="Any agent" options={known("agent")} />
      {operator && <Select label="Tenant" name="tenant" query={query} unset="Any tenant" options={known("tenant")} />}
      <Select label="Kind of failure" name="error" query={query} unset="Failed or not" options={[...failures].sort()} />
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
                <span class="narrow"> · {ago(listed.updatedAt)}</span>
              </small>
            </td>
            <td>
              <StateBadge status={listed} />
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
  const [session] = useState(() => `web-${Date.now().toString(36)}`);
  async function send(text: string, key: string) {
    await post(["sessions", session, "messages"], { body: { text }, key });
    const { tenant } = await get<{ tenant: string }>(["me"]);
    location.assign(sessionHref({ tenant, session }));
  }
  return (
    <Dialog title="New session" onClose={onClose}>
      <Composer placeholder="What should the agent do?" onSend={send} autofocus />
    </Dialog>
  );
}
