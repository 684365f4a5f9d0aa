// What an end user is given in place of a session's events, status, result and errors.

import { codeOf, PerdureError } from "../core/errors.ts";
import type { Delta, Event } from "../core/events.ts";
import type { Result, Status } from "../core/result.ts";
import { NO_USAGE } from "../core/usage.ts";
import type { Deletion } from "../runtime/deletion/delete.ts";
import type { Session } from "../runtime/session.ts";
import { Chat } from "../transcript/chat.ts";
import { EndUserFilter, problemForEndUser } from "../transcript/end-user.ts";
import type { Turn } from "../transcript/items.ts";
import type { EventOptions } from "../transcript/session-api.ts";
import { Transcript } from "../transcript/transcript.ts";
import { type Caller, isEndUser } from "./caller.ts";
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
  let turn: Turn | undefined;
  for await (const event of events) {
    for (const change of transcript.take(event)) {
      if (change.type !== "turn.ended") continue;
      const isTaker = ({ items }: Turn) => items.some((item) => item.kind === "message" && item.sentAs === id);
      if (id === undefined || !turn || !isTaker(turn)) turn = change.turn;
    }
  }
  const text = (result.text && status !== "failed" && turn?.answer) || "";
  const output = status === "completed" && result.output !== undefined ? turn?.output : undefined;
  return { session, status, text, output, sources, waiting, usage: NO_USAGE, error } as Result;
}

/**
 * An end user takes back only their own words. What staff wrote after event `to` must go on binding the model. And the
 * message that is answered `again` must be theirs too, since its context is the one that the calls get.
 */
export async function checkOwnAfter(session: Session, to: number, user?: string, again = false): Promise<void> {
  const chat = new Chat();
  for await (const event of session.events()) chat.take(event);
  const answered = again ? chat.rounds.findLast(({ seq }) => seq <= to) : undefined;
  const touched = chat.rounds.filter((round) => round.seq > to || round === answered);
  if (touched.every(({ message: { by = user } }) => by === user)) return;
  throw new PerdureError("forbidden", "That would take back what someone else wrote. Send a new message instead.");
}

/** What had to stay names paths and other people's sessions. */
export function deletionFor(caller: Caller, { deleted, kept }: Deletion): Deletion {
  if (!isEndUser(caller)) return { deleted, kept };
  return {
    deleted,
    kept: kept.map(({ kind }) => ({ kind, message: "A copy that only the service's staff can delete." })),
  };
}

/** The refusals that speak only of the caller's own request. */
const OF_THE_REQUEST =
  /^(unauthenticated|forbidden|closed|too-|not-initialized|unsupported-content|no-(session|message|turn|task|route)|invalid-(request|json|params|name|message|answer|input|content))/;

/** What a caller may be told of an error. Any other cause is kept from an end user, and given to `report`. */
export function errorFor(caller: Caller, error: unknown, report?: (error: unknown) => void): unknown {
  const code = codeOf(error);
  if (!isEndUser(caller) || OF_THE_REQUEST.test(code)) return error;
  if (error instanceof TryLater)
    return new TryLater(code, "The service is at a limit. Try again later.", error.seconds);
  report?.(error);
  return new PerdureError(code || "unexpected", "The server failed, and has told its operator why. Try again.");
}
