// The end user's view of a session: its events, status, result and errors, and what they may change.

import { codeOf, PerdureError } from "../core/errors.ts";
import type { Delta, Event, Waiting } from "../core/events.ts";
import type { Result, Status } from "../core/result.ts";
import { NO_USAGE } from "../core/usage.ts";
import type { Deletion } from "../runtime/deletion/delete.ts";
import type { Session } from "../runtime/session.ts";
import type { SessionRow, Store } from "../store/store.ts";
import { ChatTranscript } from "../transcript/chat.ts";
import { EndUserFilter, problemForEndUser, waitForEndUser } from "../transcript/end-user.ts";
import type { TranscriptTurn } from "../transcript/items.ts";
import type { EventOptions } from "../transcript/session-api.ts";
import { Transcript } from "../transcript/transcript.ts";
import type { Access, AccessDetails } from "./access.ts";
import { type Caller, isEndUser, isOperator } from "./caller.ts";
import { TryLater } from "./try-later.ts";

/** Whether an event may be shown depends on earlier ones, so the log is read from its start. */
export async function* eventsForEndUser(
  session: Session,
  viewer: ConstructorParameters<typeof EndUserFilter>[0],
  { after = 0, last, ...options }: EventOptions,
): AsyncGenerator<Event | Delta> {
  const filter = new EndUserFilter(viewer);
  const tail: (Event | Delta)[] = [];
  let seen = 0;
  for await (const event of session.events({ signal: options.signal })) {
    seen = event.seq;
    const shown = filter.take(event);
    if (!shown || seen <= after) continue;
    if (last === undefined) yield shown;
    else if (tail.push(shown) > last) tail.shift();
  }
  yield* tail;
  if (!options.follow) return;
  for await (const event of session.events({ ...options, after: seen, deltas: options.deltas ?? false })) {
    const shown = filter.take(event);
    if (shown && (shown.type === "delta" || shown.seq > after)) yield shown;
  }
}

export const accessDetailsOf = (wait: Waiting): AccessDetails => ({ wait, needsGrant: wait.approver !== "user" });

/** Here `approver` says whether this end user may answer, after consulting `authorize`. */
export function waitsForEndUser(access: Access, row: SessionRow, waiting: Waiting[]): Promise<Waiting[]> {
  return Promise.all(
    waiting.map(async (wait) => {
      const isAskable = wait.kind === "approval" || wait.kind === "question";
      const isTheirs = isAskable && (await access.allows("approve", row, accessDetailsOf(wait)));
      return waitForEndUser({ ...wait, approver: isTheirs ? "user" : "staff" });
    }),
  );
}

/** Who sent the context that a message without one would inherit. */
export async function lastContextSender(store: Store, row: SessionRow, session: Session): Promise<string | undefined> {
  // Read the inbox first, so that an entry which is moving to the log shows in at least one of them.
  const unread = await store.inbox(row);
  let last: { by?: string } | undefined;
  for await (const { data } of session.events()) if (Object(data).context === true) last = Object(data);
  last = unread.map(({ body }) => JSON.parse(body).data).findLast(({ context }) => context) ?? last;
  return last?.by;
}

/** `waiting` has been filtered already. */
export function statusForEndUser(status: Status): Status {
  const { session, state, waiting, agent, owner, title, steps, archived, createdAt, updatedAt } = status;
  const error = status.error && problemForEndUser(status.error);
  const hidden = { usage: NO_USAGE, contextTokens: 0 };
  return { session, state, waiting, agent, owner, title, error, steps, archived, createdAt, updatedAt, ...hidden };
}

/** The answer is read from the filtered events, since the last turn may have been a call that staff made. */
export async function resultForEndUser(result: Result, events: AsyncIterable<Event>, id?: string): Promise<Result> {
  const { session, status, waiting, sources } = result;
  const error = result.error && problemForEndUser(result.error);
  const transcript = new Transcript();
  let turn: TranscriptTurn | undefined;
  for await (const event of events) {
    for (const change of transcript.take(event)) {
      if (change.type !== "turn.ended") continue;
      const readsMessage = ({ items }: TranscriptTurn) =>
        items.some((item) => item.kind === "message" && item.sentAs === id);
      if (id === undefined || !turn || !readsMessage(turn)) turn = change.turn;
    }
  }
  const text = (result.text && status !== "failed" && turn?.answer) || "";
  const output = status === "completed" && result.output !== undefined ? turn?.output : undefined;
  return { session, status, text, output, sources, waiting, usage: NO_USAGE, error } as Result;
}

/**
 * An end user may only rewind their own messages, since what staff wrote after event `to` must stay in effect. A
 * message that is answered `again` must be theirs too, since the calls get its context.
 */
export async function checkOwnAfter(session: Session, to: number, user?: string, again = false): Promise<void> {
  const chat = new ChatTranscript();
  for await (const event of session.events()) chat.take(event);
  const answered = again ? chat.rounds.findLast(({ seq }) => seq <= to) : undefined;
  const touched = chat.rounds.filter((round) => round.seq > to || round === answered);
  if (touched.every(({ message: { by = user } }) => by === user)) return;
  throw new PerdureError("forbidden", "That would take back what someone else wrote. Send a new message instead.");
}

/** Hides the details of `kept` from an end user, since they name paths and other people's sessions. */
export function deletionFor(caller: Caller, { deleted, kept }: Deletion): Deletion {
  if (!isEndUser(caller)) return { deleted, kept };
  return {
    deleted,
    kept: kept.map(({ kind }) => ({ kind, message: "A copy that only the service's staff can delete." })),
  };
}

/** The error codes that only describe the caller's own request. */
const CALLER_ERRORS =
  /^(unauthenticated|forbidden|closed|too-|not-initialized|unsupported-content|no-(session|message|turn|task|route)|invalid-(request|json|params|name|message|answer|input|content))/;

/** What a caller may be told of an error. Only the operator sees an unexpected one. A hidden cause goes to `report`. */
export function errorFor(caller: Caller, error: unknown, report?: (error: unknown) => void): unknown {
  const code = codeOf(error);
  const mayKnow = isEndUser(caller) ? CALLER_ERRORS.test(code) : code !== "" || isOperator(caller);
  if (mayKnow) return error;
  if (error instanceof TryLater)
    return new TryLater(code, "The service is at a limit. Try again later.", error.seconds);
  report?.(error);
  return new PerdureError(code || "unexpected", "The server failed, and has told its operator why. Try again.");
}
