// The routes that write to a session's inbox. Each answers 202 once the entry is on disk.

import { z } from "zod";
import { type Part, text } from "../../core/content.ts";
import { PerdureError } from "../../core/errors.ts";
import { type Route, type RouteContext, route } from "../route.ts";
import { IDEMPOTENCY_KEY, idempotencyKeyOf } from "./idempotency.ts";
import { createOptions } from "./sessions.ts";
import { Receipt } from "./shapes.ts";

const Image = z.strictObject({
  mediaType: z.enum(["image/png", "image/jpeg", "image/gif", "image/webp"]),
  data: z.base64(),
});
const File = z.strictObject({ mediaType: z.string(), data: z.base64(), name: z.string().optional() });
const Message = z.strictObject({
  text: z.string().regex(/\S/, "Give some text"),
  images: z.array(Image).max(20).optional(),
  files: z.array(File).max(20).optional(),
});

const messageParts = ({ images = [], files = [], ...body }: z.infer<typeof Message>): Part[] => [
  text(body.text),
  ...images.map((image) => ({ type: "image" as const, ...image })),
  ...files.map((file) => ({ type: "file" as const, ...file })),
];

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
    handle: async (context: RouteContext) => ({
      session: context.params.name,
      duplicate: (await handle(context)) === false,
    }),
  });
}

/** A 202 for a second answer would tell an approver that they had approved, though someone else has just denied. */
async function requireFirst(answering: Promise<boolean>): Promise<void> {
  if (await answering) return;
  throw new PerdureError("invalid-answer", "That was answered already, and the first answer stands. The log has it.");
}

export const inboxRoutes = [
  post({
    path: "/v1/sessions/:name/messages",
    summary: "Send a message, creating the session if need be",
    scope: "write",
    endUsers: true,
    headers: IDEMPOTENCY_KEY,
    body: Message.extend({ queue: z.boolean().optional(), ...createOptions }),
    handle: ({ host, params, body, request }) =>
      host.session(params.name).send(messageParts(body), { ...body, id: idempotencyKeyOf(request) }),
  }),
  post({
    path: "/v1/sessions/:name/steer",
    summary: "Send a message that the model reads at its next step",
    scope: "write",
    endUsers: true,
    headers: IDEMPOTENCY_KEY,
    body: Message,
    handle: ({ host, params, body, request }) =>
      host.session(params.name).steer(messageParts(body), { id: idempotencyKeyOf(request) }),
  }),
  post({
    path: "/v1/sessions/:name/interrupt",
    summary: "End the running turn",
    scope: "write",
    endUsers: true,
    handle: ({ host, params }) => host.session(params.name).interrupt(),
  }),
  post({
    path: "/v1/sessions/:name/resume",
    summary: "Try again after an error from the model server",
    scope: "write",
    endUsers: true,
    handle: ({ host, params }) => host.session(params.name).wake(),
  }),
  post({
    path: "/v1/sessions/:name/retry",
    summary: "Continue a failed workflow from the call that failed",
    scope: "write",
    handle: ({ host, params }) => host.session(params.name).retry(),
  }),
  post({
    path: "/v1/sessions/:name/signals/:signal",
    summary: "Deliver what a workflow waits for, or will",
    scope: "write",
    headers: IDEMPOTENCY_KEY,
    body: z.strictObject({ value: z.unknown().optional() }),
    handle: ({ host, params, body, request }) =>
      host.session(params.name).signal(params.signal, body.value, { id: idempotencyKeyOf(request) }),
  }),
  post({
    path: "/v1/sessions/:name/approvals/:id",
    summary: "Answer an approval. The first answer wins",
    scope: "approve",
    endUsers: true,
    body: z.strictObject({
      decision: z.enum(["approve", "deny"]),
      reason: z.string().optional(),
      scope: z.enum(["once", "session"]).optional(),
      input: z.unknown().optional(),
    }),
    handle({ host, params, body: { decision, reason, ...how } }) {
      const session = host.session(params.name);
      return requireFirst(
        decision === "approve" ? session.approve(params.id, how) : session.deny(params.id, { reason }),
      );
    },
  }),
  post({
    path: "/v1/sessions/:name/resolutions/:id",
    summary: "Settle a call whose outcome is unknown",
    scope: "approve",
    body: z.strictObject({ outcome: z.enum(["done", "retry", "failed"]), output: z.unknown().optional() }),
    handle: ({ host, params, body }) => requireFirst(host.session(params.name).resolve(params.id, body)),
  }),
  post({
    path: "/v1/sessions/:name/answers/:id",
    summary: "Answer a question",
    scope: "approve",
    endUsers: true,
    body: z.strictObject({ value: z.unknown() }),
    handle: ({ host, params, body }) => requireFirst(host.session(params.name).answer(params.id, body.value)),
  }),
];
