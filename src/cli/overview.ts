// A session's summary as text, for the live list and the printed one.

import type { SessionSummary } from "../host/overview.ts";
import { needsPerson, titleOf } from "../transcript/asking.ts";
import { textField } from "../transcript/items.ts";
import { abbreviateHome, describeCost, describeInput, shortDuration } from "./format.ts";
import { excerpt } from "./output.ts";

export type DisplayState = "needs you" | "stuck" | "running" | "paused" | "waiting" | "failed" | "idle";

const RANKS = { "needs you": 0, stuck: 1, running: 2, paused: 3, waiting: 3, failed: 4, idle: 4 };

export function displayStateOf({ state, waiting, error }: SessionSummary): DisplayState {
  if (state === "suspended" && error) return "stuck";
  if (waiting.some(needsPerson)) return "needs you";
  if (state === "suspended") return "paused";
  return state === "idle" && error ? "failed" : state;
}

/** Sessions that need the user come first. Running ones sort by start time, so that they do not keep moving. */
export function byUrgency(one: SessionSummary, other: SessionSummary): number {
  const timeOf = (summary: SessionSummary) => (summary.state === "running" ? summary.createdAt : summary.activeAt);
  return RANKS[displayStateOf(one)] - RANKS[displayStateOf(other)] || timeOf(other) - timeOf(one);
}

/** What a session needs from the user. Each item has a unique key. */
export function pendingRequests({
  session,
  state,
  waiting,
  error,
  steps,
}: SessionSummary): { key: string; text: string }[] {
  const asked = waiting.filter(needsPerson).map((wait) => {
    const { id, kind, tool = "a call", input } = wait;
    const { title, isWhole } = titleOf(wait);
    if (kind === "approval" && isWhole) return { key: id, text: title };
    const call = `${tool} ${describeInput(input)}`.trim();
    const question = kind === "question" ? textField(input, "question") : undefined;
    return { key: id, text: question ?? (kind === "approval" ? `Allow ${call}?` : `Did ${call} take effect?`) };
  });
  const failed = error && state !== "running" ? [{ key: `${steps} ${error.code}`, text: error.message }] : [];
  return [...failed, ...asked].map(({ key, text }) => ({ key: `${session} ${key}`, text: excerpt(text, 300) }));
}

/** Printable, and each on one line. */
export function cellsOf(summary: SessionSummary) {
  const { session, title = "", workspace = "", lastAction = "", activeAt, usage } = summary;
  return {
    name: excerpt(session, 200),
    state: displayStateOf(summary),
    task: excerpt(title),
    folder: excerpt(abbreviateHome(workspace), 1000),
    action: pendingRequests(summary)[0]?.text ?? excerpt(lastAction, 200),
    time: shortDuration(Date.now() - activeAt),
    cost: usage.cost ? describeCost(usage.cost).replace("under ", "<") : usage.cost === 0 ? "$0" : "-",
  };
}
