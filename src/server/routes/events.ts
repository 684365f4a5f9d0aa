import { z } from "zod";
import { PerdureError } from "../../core/errors.ts";
import type { Event } from "../../core/events.ts";
import { check } from "../body.ts";
import { eventStream } from "../event-stream.ts";
import { route, withRequestSignal } from "../route.ts";
import { EventShape, ItemShape, Streamed } from "./log-shapes.ts";
import { ResultShape } from "./shapes.ts";

const Seq = z.coerce.number().int().nonnegative();

export const eventRoutes = [
  route({
    method: "GET",
    path: "/v1/sessions/:name/events",
    summary: "Follow a session as server-sent events. A stored event's id is its seq, and a delta has none",
    scope: "read",
    endUsers: true,
    headers: { "Last-Event-ID": "Start after this seq." },
    query: z.strictObject({
      after: Seq.optional(),
      last: Seq.optional(),
      follow: z.stringbool().optional(),
      deltas: z.stringbool().optional(),
    }),
    answers: "text/event-stream",
    streams: Streamed,
    async handle({ host, params, query: { after, last, follow = true, deltas = true }, request, requestSignal }) {
      const session = host.session(params.name);
      await session.row();
      const lastSeen = request.headers.get("last-event-id");
      const start = await check(Seq, lastSeen || (after ?? 0), "Last-Event-ID");
      // A client that comes back must miss nothing.
      const tail = lastSeen ? undefined : last;
      return eventStream(async function* (left) {
        const signal = requestSignal(left);
        for await (const event of session.events({ after: start, last: tail, follow, deltas, signal })) {
          yield `${event.type === "delta" ? "" : `id: ${event.seq}\n`}data: ${JSON.stringify(event)}\n\n`;
        }
        // A clean end would pass for the end of the log.
        if (!follow && signal.aborted)
          throw new PerdureError("closed", "The server is closing, or the token is no longer valid.");
      });
    },
  }),
  route({
    method: "GET",
    path: "/v1/sessions/:name/log",
    summary: "Read a page of the log",
    scope: "read",
    endUsers: true,
    query: z.strictObject({ after: Seq.optional(), limit: Seq.min(1).max(1000).optional() }),
    answers: z.object({ events: z.array(EventShape), next: z.number().optional() }),
    async handle({ host, params, query: { after = 0, limit = 500 } }) {
      const events: Event[] = [];
      for await (const event of host.session(params.name).events({ after })) {
        if (events.length === limit) return { events, next: events.at(-1)?.seq };
        events.push(event);
      }
      return { events };
    },
  }),
  route({
    method: "GET",
    path: "/v1/sessions/:name/transcript",
    summary: "Read the conversation as items",
    scope: "read",
    endUsers: true,
    answers: z.object({ items: z.array(ItemShape) }),
    handle: async ({ host, params }) => ({ items: await host.session(params.name).transcript() }),
  }),
  route({
    method: "GET",
    path: "/v1/sessions/:name/result",
    summary: "Wait until the session is idle or waiting, or until the turn for the message with this key ends",
    scope: "read",
    endUsers: true,
    query: z.strictObject({ key: z.string().max(256).optional() }),
    answers: ResultShape,
    handle: ({ host, params, query, requestSignal }) =>
      withRequestSignal(requestSignal, (signal) => host.session(params.name).result({ id: query.key, signal })),
  }),
];
