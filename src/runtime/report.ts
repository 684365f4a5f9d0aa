import { dataOf, type Part, sourcesOf, textOf } from "../core/content.ts";
import { type Event, seqOf, type Waiting } from "../core/events.ts";
import { openWaits, outlook } from "../core/outlook.ts";
import type { Ending, Result, Status } from "../core/result.ts";
import type { State } from "../core/state.ts";
import type { SessionIndex, SessionRow } from "../store/store.ts";
import { decodeLazily, isExact } from "../tools/codec.ts";
import { firstAgent } from "./agents.ts";
import { answerKey } from "./inbox.ts";
import type { Log } from "./log.ts";

const TITLE_LENGTH = 80;
const UNDO_RECORD = "perdure_undo";

/** A copy with no undefined fields, which equals what comes back from JSON. */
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

/** Where a session stands, as a run's result. A run that began at `since` and was stopped says so, whatever is open. */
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
  // A message that is still to be answered is this run's business, and the turn that was stopped before it is not.
  const goesOn = state.turn || state.pending.some(({ mode }) => mode !== "held");
  const stopped = state.last && state.last.seq > since && state.last.status !== "completed" && !goesOn;
  if (!stopped && base.waiting.some(({ kind }) => kind !== "child")) return { ...base, status: "waiting" };
  if (!stopped && outlook(state, now).state !== "idle") {
    const message = "The runtime closed before the turn ended. Resume the session to carry on.";
    return { ...base, status: "interrupted", error: { code: "suspended", message } };
  }
  const last =
    state.last && (state.last.seq > since ? await log.at(state.last.seq) : await lastAnswer(log, state.last.seq));
  return last?.type === "turn.ended" ? { ...base, ...(await endingOf(log, last)) } : { ...base, status: "completed" };
}

/** The end of the last turn that still stands, up to `from`. An undo is no answer, and nor is what it took back. */
async function lastAnswer(log: Log, from: number): Promise<Event | undefined> {
  let ended: Event | undefined;
  for (let seq = from; seq > 0; seq--) {
    const event = await log.at(seq);
    if (event.type === "turn.ended") ended = event;
    else if (event.type === "context.replaced" && event.data.cause === "rewound")
      [ended, seq] = [undefined, event.data.to + 1];
    else if (event.type === "record" && event.data.namespace === UNDO_RECORD) ended = undefined;
    // Seen from its end, an undo shows its record before the start of any call.
    else if (ended && ["model.replied", "call.started", "turn.started"].includes(event.type)) return ended;
  }
  return undefined;
}

/** A result's `output` is JSON, fit for any client. Where that is not the whole value, this key has its parts. */
const EXACT_OUTPUT = Symbol("exact output");

/** The result as code in this process gets it. */
export async function withExactOutput(result: Result & { [EXACT_OUTPUT]?: Part[] }): Promise<Result> {
  const { [EXACT_OUTPUT]: parts, ...rest } = result;
  return parts ? { ...rest, output: await decodeLazily(parts) } : result;
}

/** What a turn's end says of it. */
export async function endingOf(log: Log, { data, content = [] }: Event<"turn.ended">) {
  const ending: Pick<Result, "status" | "text" | "output" | "sources" | "error"> = { status: data.status, text: "" };
  const answer = data.answer ? await log.at(data.answer) : undefined;
  const said = answer ? await log.content(answer.seq) : [];
  const pieces = [...(await Promise.all((data.earlier ?? []).map((seq) => log.content(seq)))), said];
  const rewritten = content.filter(({ type }) => type === "text");
  ending.text = rewritten.length ? textOf(rewritten) : pieces.map(textOf).join("");
  const sources = sourcesOf(pieces.flat());
  if (sources.length) ending.sources = sources;
  const output = answer?.type === "call.finished" ? dataOf(said) : content.find((part) => part.type === "json")?.value;
  if (output !== undefined) ending.output = structuredClone(output);
  const holder = answer?.type === "call.finished" ? said : content;
  if (holder.some(isExact)) Object.assign(ending, { [EXACT_OUTPUT]: holder });
  if (data.error) ending.error = data.error;
  // A turn that failed or met a limit is logged with its error.
  return ending as typeof ending & Ending;
}

type Summary = Pick<Status, "usage" | "version" | "model" | "error" | "steps" | "contextTokens">;

function summaryOf(state: State): Summary {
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

/** The row's index, as the log now stands. */
export async function indexOf(log: Log, rest: SessionIndex["state"]): Promise<SessionIndex> {
  const { state, row } = log;
  const summary = summaryOf(state);
  const words = row.index.title ?? (state.firstMessage ? textOf(await log.content(state.firstMessage)) : "");
  const line = words.slice(0, 1000).replace(/[\s\p{Cc}]+/gu, " ");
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
  const summary: Summary = JSON.parse(index.summary);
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

/** `unread` has the keys in the session's inbox. A wait that one of them answers is no longer listed. */
export async function statusOf(log: Log, unread: string[], now: number): Promise<Status> {
  const waiting = (await waitingOf(log)).filter(({ id }) => !unread.includes(answerKey(id)));
  let rest = unread.length ? "suspended" : outlook(log.state, now).state;
  // A fork from the middle of a turn goes on only when it is sent something, or resumed.
  if (rest === "suspended" && !unread.length && (await isFreshFork(log))) rest = "idle";
  return statusFrom(log.row, await indexOf(log, rest), log.row.held ? "running" : rest, waiting);
}
