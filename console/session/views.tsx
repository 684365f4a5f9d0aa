import type { Event } from "../../src/core/events.ts";
import type { Head } from "../../src/host/console.ts";
import { Tabs } from "../parts/tabs.tsx";
import { open, type Query } from "../place.ts";

const VIEWS = { conversation: "Conversation", timeline: "Timeline", changes: "Changes", workflow: "Workflow" };
type View = keyof typeof VIEWS;

export const viewOf = ({ view = "" }: Query) => (Object.hasOwn(VIEWS, view) ? (view as View) : "conversation");

/** A workflow is known by the steps at the end of its log. */
export function ViewTabs({ view, head, events = [] }: { view: View; head: Head; events?: Event[] }) {
  const isQuiet = Object(events.findLast(({ type }) => type === "order.received")?.data).quiet;
  const nested = events.flatMap(({ type, data }) => (type === "call.requested" && data.parent ? [data] : []));
  // A model's subagent is a workflow too, but one with nothing to show.
  const hasSteps = nested.some(({ kind, scope }) => !head.steps || scope || kind === "step" || kind === "tool");
  const has = {
    conversation: true,
    timeline: true,
    changes: head.hasFiles,
    workflow: hasSteps && !isQuiet,
  };
  const views = (Object.keys(VIEWS) as View[]).filter((name) => has[name] || name === view);
  const choose = (name: View) => open({ view: name === "conversation" ? undefined : name });
  return <Tabs names={views} labels={VIEWS} chosen={view} onChoose={choose} />;
}
