import { dataOf, type Part, sourcesOf, textOf } from "../core/content.ts";
import { type Event, seqOf, type Waiting } from "../core/events.ts";
import type { Result, ResultByStatus, Status } from "../core/result.ts";
import type { State } from "../core/state.ts";
import { openWaits, unownedStatus } from "../core/status.ts";
import type { SessionIndex, SessionRow } from "../store/store.ts";
import { decodeLazily, isExact } from "../tools/codec.ts";
import { firstAgent } from "./agents.ts";
import { answerKey } from "./inbox.ts";
import type { Log } from "./log.ts";

const TITLE_LENGTH = 80;
const UNDO_RECORD = "perdure_undo";

/** A JSON copy, with no undefined fields. */
const plain = <T>(value: T): T => JSON.parse(JSON.stringify(value));

/** What the session waits for, with the inputs and previews that a person needs in order to answer. */
export function waitingOf(log: Log): Promise<Waiting[]> {
  const calls = Object.values(log.state.calls);
  return Promise.all(
    openWaits(log.state).map(async (waiting) => {
      const [id = "", ...inner] = waiting.id.split(".");
      const call = calls.find(({ wait }) => wait?.id === id);
      if (!call) return waiting;
      if (call.child && inner.length) {
        const reported = dataOf(await log.content(call.child.from));
        const found = Array.isArray(reported)
          ? reported.find((wait: Waiting) => wait.id === inner.join("."))
          : undefined;
        return plain({ ...found, ...waiting });
      }
      const known = (await log.at(seqOf(id))).content ?? (call.loss?.from ? await log.content(call.loss.from) : []);
      return plain({ ...waiting, input: dataOf(await log.content(call.input)), preview: textOf(known) || undefined });
    }),
  );
}

export const turnUsageOf = ({ turnUsage }: State) => turnUsage && { turnUsage: { ...turnUsage } };

const currentFailure = ({ failure, epoch }: State) =>
  failure?.epoch === epoch ? { code: failure.code, message: failure.message } : undefined;

/**
 * The session's current state as a `Result`. If a turn that ended after `since` was stopped, that is reported even with
 * open waits.
 */
export async function resultOf(log: Log, now: number, since = Number.POSITIVE_INFINITY): Promise<Result> {
  const { state } = log;
  const base = {
    session: log.row.name,
    text: "",
    waiting: await waitingOf(log),
    usage: { ...state.usage },
    ...turnUsageOf(state),
  };
  const error = currentFailure(state);
  if (error) return { ...base, status: "failed", error };
  // If a later message is still unanswered, the result is about that one, not about the stopped turn.
  const continues = state.turn || state.pending.some(({ mode }) => mode !== "held");
  const stopped = state.last && state.last.seq > since && state.last.status !== "completed" && !continues;
  if (!stopped && base.waiting.some(({ kind }) => kind !== "child")) return { ...base, status: "waiting" };
  if (!stopped && unownedStatus(state, now).state !== "idle") {
    const message = "The runtime closed before the turn ended. Resume the session to continue.";
    return { ...base, status: "interrupted", error: { code: "suspended", message } };
  }
  const last =
    state.last && (state.last.seq > since ? await log.at(state.last.seq) : await lastAnswer(log, state.last.seq));
  return last?.type === "turn.ended"
    ? { ...base, ...(await turnResultOf(log, last)) }
    : { ...base, status: "completed" };
}

/** The end of the last turn up to `from`, skipping undo turns and the turns that they undid. */
async function lastAnswer(log: Log, from: number): Promise<Event | undefined> {
  let ended: Event | undefined;
  for (let seq = from; seq > 0; seq--) {
    const event = await log.at(seq);
    if (event.type === "turn.ended") ended = event;
    else if (event.type === "context.replaced" && event.data.cause === "rewound")
      [ended, seq] = [undefined, event.data.to + 1];
    else if (event.type === "record" && event.data.namespace === UNDO_RECORD) ended = undefined;
    // Reading backwards, an undo's record comes before the start of any of its calls.
    else if (ended && ["model.replied", "call.started", "turn.started"].includes(event.type)) return ended;
  }
  return undefined;
}

/** A result's `output` is JSON, for any client. If that loses information, this key holds the exact parts. */
const EXACT_OUTPUT = Symbol("exact output");

/** Restores the exact output, such as dates and maps, for callers in this process. */
export async function withExactOutput(result: Result & { [EXACT_OUTPUT]?: Part[] }): Promise<Result> {
  const { [EXACT_OUTPUT]: parts, ...rest } = result;
  return parts ? { ...rest, output: await decodeLazily(parts) } : result;
}

/** The result fields that come from a turn's end. */
export async function turnResultOf(log: Log, { data, content = [] }: Event<"turn.ended">) {
  const ending: Pick<Result, "status" | "text" | "output" | "sources" | "error"> = { status: data.status, text: "" };
  const answer = data.answer ? await log.at(data.answer) : undefined;
  const parts = answer ? await log.content(answer.seq) : [];
  const pieces = [...(await Promise.all((data.earlier ?? []).map((seq) => log.content(seq)))), parts];
  const rewritten = content.filter(({ type }) => type === "text");
  ending.text = rewritten.length ? textOf(rewritten) : pieces.map(textOf).join("");
  const sources = sourcesOf(pieces.flat());
  if (sources.length) ending.sources = sources;
  const output = answer?.type === "call.finished" ? dataOf(parts) : content.find((part) => part.type === "json")?.value;
  if (output !== undefined) ending.output = structuredClone(output);
  const holder = answer?.type === "call.finished" ? parts : content;
  if (holder.some(isExact)) Object.assign(ending, { [EXACT_OUTPUT]: holder });
  if (data.error) ending.error = data.error;
  // A turn that failed or reached a limit is always logged with its error.
  return ending as typeof ending & ResultByStatus;
}

type IndexSummary = Pick<Status, "usage" | "version" | "model" | "error" | "steps" | "contextTokens">;

function summaryOf(state: State): IndexSummary {
  const { usage, config, steps, context, turn, last } = state;
  const error = currentFailure(state) ?? (turn ? undefined : last?.error);
  return {
    usage,
    version: config?.version,
    model: config?.model || undefined,
    error,
    steps,
    contextTokens: context.tokens,
  };
}

/** The session's index entry, from the current log. */
export async function indexOf(log: Log, rest: SessionIndex["state"]): Promise<SessionIndex> {
  const { state, row } = log;
  const summary = summaryOf(state);
  const text = row.index.title ?? (state.firstMessage ? textOf(await log.content(state.firstMessage)) : "");
  const line = text.slice(0, 1000).replace(/[\s\p{Cc}]+/gu, " ");
  const title = [...line.trim()].slice(0, TITLE_LENGTH).join("").toWellFormed() || undefined;
  return {
    agent: firstAgent(row, state),
    state: rest,
    title,
    error: summary.error?.code,
    summary: JSON.stringify(summary),
  };
}

function statusFrom(row: SessionRow, index: SessionIndex, state: Status["state"], waiting: Waiting[]): Status {
  const { name: session, workspace, archived, createdAt, updatedAt } = row;
  const { agent, title } = index;
  const summary: IndexSummary = JSON.parse(index.summary);
  return plain({ session, state, waiting, ...summary, agent, title, workspace, archived, createdAt, updatedAt });
}

/** The status of an idle session, which needs no log. */
export function indexedStatus(row: SessionRow): Status | undefined {
  const idle = row.index.state === "idle" && row.index.summary && row.wakeAt === undefined && !row.held;
  return idle ? statusFrom(row, row.index, "idle", []) : undefined;
}

/** A fork may begin with one note. */
async function isFreshFork(log: Log): Promise<boolean> {
  const last = await log.at(log.state.seq);
  return (last.type === "note.added" ? await log.at(last.seq - 1) : last).type === "session.forked";
}

/** `unread` has the keys in the session's inbox. A wait that one of them answers is not listed. */
export async function statusOf(log: Log, unread: string[], now: number): Promise<Status> {
  const waiting = (await waitingOf(log)).filter(({ id }) => !unread.includes(answerKey(id)));
  let rest = unread.length ? "suspended" : unownedStatus(log.state, now).state;
  // A fork from the middle of a turn continues only when it is sent something, or resumed.
  if (rest === "suspended" && !unread.length && (await isFreshFork(log))) rest = "idle";
  return statusFrom(log.row, await indexOf(log, rest), log.row.held ? "running" : rest, waiting);
}
