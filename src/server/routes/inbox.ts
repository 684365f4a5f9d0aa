// The routes that write to a session's inbox. Each answers 202 once the entry is on disk.

import { z } from "zod";
import { text } from "../../core/content.ts";
import { PerdureError } from "../../core/errors.ts";
import type { Words } from "../../runtime/session.ts";
import { type Exchange, type Mount, type Route, route, type Services } from "../route.ts";
import { IDEMPOTENCY_KEY, keyOf } from "./idempotency.ts";
import { wishes } from "./sessions.ts";
import { Receipt } from "./shapes.ts";

const Image = z.strictObject({
  mediaType: z.enum(["image/png", "image/jpeg", "image/gif", "image/webp"]),
  data: z.base64(),
});
const said = { text: z.string().regex(/\S/, "Give some text"), images: z.array(Image).max(20).optional() };

function wordsOf(body: { text: string; images?: z.infer<typeof Image>[] }): Words {
  return [text(body.text), ...(body.images ?? []).map((image) => ({ type: "image" as const, ...image }))];
}

/** Declares a route whose `handle` says whether the entry was new. */
function post<Path extends `/v1/sessions/:name/${string}`, Body = undefined>(
  declared: Omit<Route<Path, Body>, "method">,
) {
  const { handle } = declared as unknown as Route;
  return route({
    ...(declared as unknown as Route),
    method: "POST",
    status: 202,
    answers: Receipt,
    handle: async (exchange: Exchange) => ({
      session: exchange.params.name,
      duplicate: (await handle(exchange)) === false,
    }),
  });
}

/** A 202 for a later answer would tell whoever approves that they had, though another has just denied. */
async function first(answering: Promise<boolean>): Promise<void> {
  if (await answering) return;
  throw new PerdureError("invalid-answer", "That was answered already, and the first answer stands. The log has it.");
}

export const inboxRoutes = ({ sessions }: Services): Mount => ({
  routes: [
    post({
      path: "/v1/sessions/:name/messages",
      summary: "Send a message, creating the session if need be",
      scope: "write",
      headers: IDEMPOTENCY_KEY,
      body: z.strictObject({ ...said, queue: z.boolean().optional(), ...wishes }),
      handle: ({ caller, params, body, request }) =>
        sessions.send(caller, params.name, wordsOf(body), { ...body, id: keyOf(request) }),
    }),
    post({
      path: "/v1/sessions/:name/steer",
      summary: "Send words that the model reads at its next step",
      scope: "write",
      headers: IDEMPOTENCY_KEY,
      body: z.strictObject(said),
      async handle({ caller, params, body, request }) {
        const session = await sessions.open(caller, params.name, "write");
        return sessions.send(caller, session.name, wordsOf(body), { id: keyOf(request) });
      },
    }),
    post({
      path: "/v1/sessions/:name/interrupt",
      summary: "End the running turn",
      scope: "write",
      handle: async ({ caller, params }) =>
        (await sessions.open(caller, params.name, "write")).interrupt({ by: caller.user }),
    }),
    post({
      path: "/v1/sessions/:name/resume",
      summary: "Try again after a fault of the model server",
      scope: "write",
      handle: ({ caller, params }) => sessions.wake(caller, params.name),
    }),
    post({
      path: "/v1/sessions/:name/signals/:signal",
      summary: "Deliver what a workflow waits for, or will",
      scope: "write",
      headers: IDEMPOTENCY_KEY,
      body: z.strictObject({ value: z.unknown().optional() }),
      handle: async ({ caller, params, body, request }) =>
        (await sessions.open(caller, params.name, "write")).signal(params.signal, body.value, { id: keyOf(request) }),
    }),
    post({
      path: "/v1/sessions/:name/approvals/:id",
      summary: "Answer an approval. The first answer wins",
      scope: "approve",
      body: z.strictObject({
        decision: z.enum(["approve", "deny"]),
        reason: z.string().optional(),
        scope: z.enum(["once", "session"]).optional(),
      }),
      async handle({ caller, params, body: { decision, ...how } }) {
        const session = await sessions.open(caller, params.name, "approve");
        return first(session[decision](params.id, { ...how, by: caller.user }));
      },
    }),
    post({
      path: "/v1/sessions/:name/resolutions/:id",
      summary: "Settle a call whose outcome is unknown",
      scope: "approve",
      body: z.strictObject({ outcome: z.enum(["done", "retry", "failed"]), output: z.unknown().optional() }),
      handle: async ({ caller, params, body }) =>
        first((await sessions.open(caller, params.name, "approve")).resolve(params.id, { ...body, by: caller.user })),
    }),
    post({
      path: "/v1/sessions/:name/answers/:id",
      summary: "Answer a question",
      scope: "approve",
      body: z.strictObject({ value: z.unknown() }),
      handle: async ({ caller, params, body }) =>
        first((await sessions.open(caller, params.name, "approve")).answer(params.id, body.value, { by: caller.user })),
    }),
  ],
});
