import type { Head } from "../../src/host/console.ts";
import { NODE_STATES, type WorkflowLevel, type WorkflowNode } from "../../src/observe/workflow-tree.ts";
import { useAfterChange } from "../after-change.ts";
import { getAbout } from "../api.ts";
import { counted, duration, grouped, visible } from "../format.ts";
import { keptOpen, useKeptScroll } from "../kept.ts";
import { useLoaded } from "../loading.ts";
import { Fields } from "../parts/code.tsx";
import { Icon } from "../parts/icon.tsx";
import { Empty, Loading, LoadProblem } from "../parts/states.tsx";
import { open, type Query, replaceQuery, sessionHref } from "../place.ts";

const STATES = { failed: "Failed", running: "Running", waiting: "Waiting", done: "Done", cancelled: "Cancelled" };

const linkTo = (head: Head, { id }: WorkflowNode, state?: string) =>
  sessionHref(head, { view: "workflow", node: id, state });
const sizeOf = ({ counts }: WorkflowNode) => Object.values(counts).reduce((sum, count) => sum + count, 0);

/** One level of a workflow at a time: its steps and maps, a map's items, or an item's steps. */
export function WorkflowPane({ head, query: { node, state, page } }: { head: Head; query: Query }) {
  const asked = `${node} ${state} ${page}`;
  const load = (signal: AbortSignal) =>
    getAbout<WorkflowLevel>(head, ["workflow"], { query: { node, state, page }, signal });
  const { value, error, stale, reload } = useLoaded(load, asked, 0);
  useAfterChange(head.seq, reload);
  const latest = value?.runs.at(-1);
  // Whoever retries a run wants to see the new one.
  useAfterChange(latest?.id, () => {
    if (node && latest?.resumes === value?.trail[0]?.id) open({ node: undefined, state: undefined, page: undefined });
  });
  const box = useKeptScroll<HTMLElement>(`Workflow ${asked}`);
  return (
    <div class="pane workflow">
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard can scroll only what it can focus */}
      <section ref={box} class="scroller" aria-label="Workflow" tabIndex={0}>
        <div aria-busy={stale}>
          <LoadProblem error={error} />
          {value ? <Level head={head} level={value} state={state} page={Number(page) || 1} /> : !error && <Loading />}
        </div>
      </section>
    </div>
  );
}

function Level({ head, level, state, page }: { head: Head; level: WorkflowLevel; state?: string; page: number }) {
  const { runs, trail, nodes, pages } = level;
  const [run, current] = [trail[0], trail.at(-1)];
  if (!run || !current) {
    return (
      <Empty icon="search" title="There are no steps here">
        A workflow's steps appear as they begin.
      </Empty>
    );
  }
  const filter = (name: string | undefined, label: string, count: number) => (
    <button
      key={name}
      type="button"
      aria-pressed={state === name}
      onClick={() => replaceQuery({ state: name, page: undefined })}
    >
      {label} {grouped(count)}
    </button>
  );
  const pager = (to: number, label: string) => (
    <button type="button" disabled={to < 1 || to > pages} onClick={() => open({ page: `${to}` })}>
      {label}
    </button>
  );
  return (
    <>
      <div class="toolbar">
        <h2>
          {trail.slice(0, -1).map((above) => (
            <a key={above.id} href={linkTo(head, above)}>
              {visible(above.name)}
            </a>
          ))}
          {visible(current.name)}
        </h2>
        {runs.length > 1 && (
          <select
            aria-label="Run"
            value={run.id}
            onChange={({ currentTarget }) => open({ node: currentTarget.value, state: undefined, page: undefined })}
          >
            {runs.map(({ id, name, start, state }) => (
              <option key={id} value={id}>
                {name}, {new Date(start).toLocaleString()}: {STATES[state]}
              </option>
            ))}
          </select>
        )}
      </div>
      {current.kind === "call" && <Call head={head} call={current} label="Its input and result" />}
      <div class="layouts">
        {filter(undefined, "All", sizeOf(current))}
        {NODE_STATES.map(
          (name) => (current.counts[name] || name === state) && filter(name, STATES[name], current.counts[name] ?? 0),
        )}
      </div>
      <ol class="nodes">
        {nodes.map((node) => (
          <li key={node.id}>{sizeOf(node) ? <Group head={head} group={node} /> : <Call head={head} call={node} />}</li>
        ))}
      </ol>
      {pages > 1 && (
        <div class="pager">
          {pager(Math.min(page, pages) - 1, "Previous")}
          Page {grouped(Math.min(page, pages))} of {grouped(pages)}
          {pager(page + 1, "Next")}
        </div>
      )}
    </>
  );
}

function Summary({ node, name = node.name }: { node: WorkflowNode; name?: string }) {
  const { state, start, end, retries, reused, waitsFor } = node;
  const until = waitsFor?.until ? ` until ${new Date(waitsFor.until).toLocaleString()}` : "";
  const facts = [
    retries > 0 && `${grouped(retries)} ${retries === 1 ? "retry" : "retries"}`,
    waitsFor && `${waitsFor.kind.replace("-", " ")}${until}`,
    reused ? "kept from the run before" : end && duration(Math.max(0, end - start)),
  ];
  return (
    <>
      <span class="about">
        <strong>{visible(name)}</strong>
        <small>{facts.filter(Boolean).join(" · ")}</small>
      </span>
      <span class={`badge ${state}`}>{STATES[state]}</span>
    </>
  );
}

const Cause = ({ state, result }: WorkflowNode) =>
  state === "failed" && result ? <p class="cause clipped bad">{visible(result.slice(0, 300))}</p> : null;

/** A map, an item, or a workflow within the workflow. */
function Group({ head, group }: { head: Head; group: WorkflowNode }) {
  const { kind, counts, names, input } = group;
  return (
    <div class="node card">
      <a class="row" href={linkTo(head, group)}>
        <Icon name="open" />
        <Summary node={group} />
      </a>
      {kind === "map" && (
        <div class="shares" aria-hidden="true">
          {NODE_STATES.map((name) => counts[name] && <i key={name} class={name} style={{ flex: counts[name] }} />)}
        </div>
      )}
      <p class="cause clipped muted">
        {kind === "map" && `${counted(sizeOf(group), "item")} of `}
        {visible(names.join(", "))} {kind === "item" && visible(input?.slice(0, 200) ?? "")}
      </p>
      {kind === "map" && counts.failed ? (
        <p class="cause">
          <a href={linkTo(head, group, "failed")}>{counted(counts.failed, "failed item")}</a>
        </p>
      ) : (
        <Cause {...group} />
      )}
    </div>
  );
}

function Call({ head, call, label }: { head: Head; call: WorkflowNode; label?: string }) {
  const { id, state, input, result, failures, child } = call;
  const parts = [
    ["Input", input],
    ...failures.map((cause, at) => [`Attempt ${at + 1}`, cause]),
    [state === "failed" ? "Error" : "Result", result],
  ].filter(([, text]) => text);
  return (
    <div class="node card">
      <details {...keptOpen(id)}>
        <summary class="row">
          <Icon name="open" />
          <Summary node={call} name={label} />
        </summary>
        <Fields value={Object.fromEntries(parts)} />
      </details>
      <Cause {...call} />
      {child && (
        <p class="cause clipped">
          <a href={sessionHref({ tenant: head.tenant, session: child })}>{child}</a>
        </p>
      )}
    </div>
  );
}
