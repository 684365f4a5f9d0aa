// A person's answer to an approval, a question or an unknown outcome. An invalid one throws, and the wait stays open.

import { PerdureError } from "../core/errors.ts";
import { draft, type EventData, type Waiting, type WaitKind } from "../core/events.ts";
import { openWaits } from "../core/status.ts";
import { encodeLazily } from "../tools/codec.ts";
import { editedInput } from "./edited-input.ts";
import { checkedAnswer } from "./forms.ts";
import { answerKey, postOf } from "./inbox.ts";
import type { Log } from "./log.ts";
import { waitingOf } from "./report.ts";
import type { Services } from "./services.ts";

export type Answer = Omit<EventData["wait.answered"], "wait">;

interface AnswerRequest {
  /** The wait. It may be left out when only one of these `kinds` is open. */
  id?: string;
  kinds: WaitKind[];
  data: Answer;
  /** An edited input, a reason, a result or a question's answer. */
  given?: unknown;
}

/** Returns false if the wait has an answer already. */
export async function postAnswer(services: Services, log: Log, { id, kinds, data, given }: AnswerRequest) {
  const { store, clock } = services;
  const unread = (await store.inbox(log.row)).map(({ key }) => key);
  const open = openWaits(log.state).filter(({ kind }) => kinds.includes(kind));
  const unanswered = open.filter((wait) => !unread.includes(answerKey(wait.id)));
  const candidates = id === undefined && unanswered.length ? unanswered : open;
  const wait = chooseWait(log.row.name, kinds[0] ?? "approval", candidates, id);
  if (!unanswered.includes(wait)) return false;
  if (wait.kind === "approval" && wait.until !== undefined && wait.until <= clock.now()) {
    throw new PerdureError("invalid-answer", `The approval ${wait.id} has expired, so its call will not run.`);
  }
  const isAnswer = wait.kind === "question" && data.answer === "done";
  const asked = isAnswer ? (await waitingOf(log)).find((one) => one.id === wait.id) : undefined;
  const value = asked ? await checkedAnswer(asked, given) : given;
  const encode = () => (data.answer === "approve" ? editedInput(services, log, wait.id, value) : encodeLazily(value));
  const entry = draft("wait.answered", { wait: wait.id, ...data }, value === undefined ? undefined : await encode());
  return store.post(postOf(log.row, entry, answerKey(wait.id)));
}

function chooseWait(session: string, kind: WaitKind, open: Waiting[], id?: string): Waiting {
  const matches = id === undefined ? open : open.filter((wait) => wait.id === id);
  if (matches[0] && matches.length === 1) return matches[0];
  const listed = open.map((wait) => `${wait.id}${wait.tool ? ` (${wait.tool})` : ""}`).join(", ");
  if (matches.length)
    throw new PerdureError("invalid-answer", `${session} has several open. Give the id of one: ${listed}.`);
  const what = `${kind.replace("-", " ")}${id === undefined ? "" : ` ${id}`}`;
  const remedy = listed ? `These are open: ${listed}.` : `To see what it waits for, run: perdure status ${session}`;
  throw new PerdureError("invalid-answer", `${session} has no open ${what}. ${remedy}`);
}
