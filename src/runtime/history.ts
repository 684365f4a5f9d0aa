import { randomUUID } from "node:crypto";
import { Conversation } from "../context/conversation.ts";
import type { Prompt, Setup } from "../context/prompt.ts";
import { promptOf } from "../context/request.ts";
import { dataOf, text } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { draft, type Event } from "../core/events.ts";
import { fold } from "../core/fold.ts";
import { opaqueId } from "../core/session-id.ts";
import { withWorkarounds } from "../models/workarounds.ts";
import { decodeEvent } from "../store/chain.ts";
import { createOwned } from "../store/session-owners.ts";
import type { SessionRow } from "../store/store.ts";
import { extendChain, randomKey } from "./creation.ts";
import type { Log } from "./log.ts";
import { turnResultOf, turnUsageOf } from "./report.ts";
import type { Services } from "./services.ts";

function outOfRange(what: string, asked: number, count: number): PerdureError {
  const remedy = count ? `Give a number from 1 to ${count}.` : "Run it first.";
  return new PerdureError(
    "invalid-step",
    `The session has ${count} ${what}, so there is no number ${asked}. ${remedy}`,
  );
}

/** Rebuilds the prompt of the nth model request, from 1, exactly as it was sent. */
export function pastPrompt(events: Event[], n: number): { model: string; prompt: Prompt } {
  const { model, prompt, workarounds } = pastRequest(events, n);
  return { model, prompt: typeof prompt.setup === "object" ? withWorkarounds(prompt, workarounds) : prompt };
}

/** Like `pastPrompt`, but without the server's workarounds, which another model would not need. */
export function pastRequest(events: Event[], n: number) {
  const requests = events.filter((event) => event.type === "model.requested");
  const request = requests[n - 1];
  if (!request) throw outOfRange("model requests", n, requests.length);
  const past = events.slice(0, request.seq);
  const { config, setup = 0, key, context } = fold(past);
  const conversation = Conversation.of(past.slice(Math.max(0, context.from - 1)));
  const logged = dataOf(past[setup - 1]?.content) as Setup;
  const prompt = promptOf(conversation, logged, request, opaqueId(key), config?.projection);
  return { model: config?.model ?? "", prompt, workarounds: config?.workarounds };
}

/** Copies a session's log under a new name and key: all of it, or its first `step` steps. */
export async function fork(
  { store, clock }: Services,
  row: SessionRow,
  name: string,
  step?: number,
  owner?: string,
): Promise<void> {
  const stored = await store.read(row, 0);
  const length = step === undefined ? stored.length : endOfStep(stored.map(decodeEvent), step);
  const forked = draft("session.forked", {
    key: randomKey(),
    session: row.name,
    continues: step !== undefined || undefined,
  });
  const kept = stored.slice(0, length);
  const events = extendChain(
    kept,
    [forked, ...noteOnBackgroundCalls(kept.map(decodeEvent), step !== undefined)],
    clock.now(),
  );
  const index = { ...row.index, state: "idle", error: undefined, summary: "" } as const;
  const copy = { tenant: row.tenant, id: randomUUID(), name, workspace: row.workspace, index, events };
  await store.attachments?.copy(row, copy);
  if (await createOwned(store, copy, owner)) return;
  await store.attachments?.clear(copy);
  throw new PerdureError("name-taken", `There is a session named ${name} already. Choose another name.`);
}

/** Background calls stay with the original, so the fork's model must not wait for their results. */
function noteOnBackgroundCalls(events: Event[], continues: boolean) {
  const { calls, pending, turn } = fold(events);
  const unread = events.flatMap((event) =>
    event.type === "call.finished" && pending.some(({ seq }) => seq === event.seq) ? event.data.call : [],
  );
  const ids = [...Object.values(calls).flatMap(({ id, detached }) => (detached ? id : [])), ...unread];
  const message = `This session is a fork, and will get no result from these background calls: ${ids.join(", ")}. They may have taken effect. Start again whatever you still need.`;
  // A reply that only said it would wait is not the turn's answer.
  const correction = (continues && turn?.answer !== undefined) || undefined;
  return ids.length ? [draft("note.added", { correction }, [text(message)])] : [];
}

/** How many events come before the request that follows a step. Step 0 ends with the first request, unanswered. */
function endOfStep(events: Event[], step: number): number {
  let steps = 0;
  let purpose = "";
  for (const event of events) {
    if (event.type === "model.requested") purpose = event.data.purpose;
    if (event.type === "model.requested" && steps === step) return step === 0 ? event.seq : event.seq - 1;
    if (event.type === "turn.ended" && steps === step && step > 0) return event.seq;
    if (event.type === "model.replied" && purpose === "step" && !event.data.refused) steps++;
  }
  if (steps === step) return events.length;
  throw outOfRange("steps", step, steps);
}

/** The result of the turn that handled the message or order with this id, if that turn has ended. */
export async function turnResultFor(log: Log, id: string) {
  let seq: number | undefined;
  let taken = false;
  const events = await log.after(0);
  for (const event of events) {
    if ((event.type === "message.received" || event.type === "order.received") && event.data.id === id) seq = event.seq;
    if (seq === undefined) continue;
    if (event.type === "model.requested") taken ||= event.data.admits?.includes(seq) === true;
    if (event.type === "turn.started") taken ||= event.data.order === seq;
    if (event.type === "message.screened") taken ||= event.data.message === seq;
    if (event.type !== "turn.ended" || !taken) continue;
    const isLatest = !log.state.turn && log.state.last?.seq === event.seq;
    return {
      ...(await turnResultOf(log, event)),
      ...turnUsageOf(isLatest ? log.state : fold(events.slice(0, event.seq))),
    };
  }
  return undefined;
}
