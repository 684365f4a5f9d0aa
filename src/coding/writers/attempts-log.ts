import { textOf } from "../../core/content.ts";
import { callId } from "../../core/events.ts";
import type { Event } from "../../index.ts";
import { ATTEMPTS } from "./attempts-input.ts";

export interface LoggedAttempt {
  title: string;
  /** Its model, size, time and cost, and whether it passed. Absent until all have ended. */
  summary?: string;
  session?: string;
  patch: string;
  /** The patch was too long, and this is its beginning. */
  cut: boolean;
  applied: boolean;
}

const MAX_PATCH = 200_000;

/** A turn's attempts that made a change, read from the steps and the report of their workflow. */
export function attemptsIn(events: readonly Event[]): LoggedAttempt[] {
  const calls = events.filter((event) => event.type === "call.requested");
  const root = calls.find(({ data }) => data.name === ATTEMPTS && data.order);
  if (!root) return [];
  const results = new Map(
    events.flatMap(({ type, data, content }) => (type === "call.finished" ? [[data.call, textOf(content)]] : [])),
  );
  const latest = new Map(calls.map(({ seq, data }) => [data.name, callId(seq)]));
  const resultOf = (name: string) => results.get(latest.get(name) ?? "");
  const report = results.get(callId(root.seq)) ?? "";
  const numbers = [...latest.keys()].flatMap((name) => /^attempt-(\d+)\.patch$/.exec(name)?.[1] ?? []);
  return numbers
    .sort((one, other) => Number(one) - Number(other))
    .map((number) => {
      const name = `attempt-${number}`;
      const waits = events.filter((event) => event.type === "wait.opened");
      const session = waits.find(({ data }) => data.call === latest.get(name))?.data.name;
      const title = `Attempt ${number}`;
      const line = report.split("\n").findLast((one) => one.startsWith(`${title} · `));
      const patch = resultOf(`${name}.patch`) ?? "";
      return {
        title,
        summary: line?.slice(`${title} · `.length).replace(` · ${session}`, ""),
        session,
        patch: patch.slice(0, MAX_PATCH),
        cut: patch.length > MAX_PATCH,
        applied: resultOf(`${name}.land`)?.startsWith('{"landed"') ?? false,
      };
    });
}
