import { z } from "zod";
import { PerdureError } from "../../core/errors.ts";
import { resultFor } from "../../host/results.ts";
import { decodeEvent } from "../../store/chain.ts";
import { check } from "../body.ts";
import { eventStream } from "../event-stream.ts";
import { type Mount, route, type Services } from "../route.ts";
import { EventShape, ResultShape } from "./shapes.ts";

const Seq = z.coerce.number().int().nonnegative();

const cutShort = () => new PerdureError("closed", "The server is closing, or the token has lapsed. Ask again.");

export const eventRoutes = ({ sessions, runtime }: Services): Mount => ({
  routes: [
    route({
      method: "GET",
      path: "/v1/sessions/:name/events",
      summary: "Follow a session as server-sent events. A stored event's id is its seq, and a delta has none",
      scope: "read",
      headers: { "Last-Event-ID": "Start after this seq." },
      query: z.strictObject({
        after: Seq.optional(),
        follow: z.stringbool().optional(),
        deltas: z.stringbool().optional(),
      }),
      answers: "text/event-stream",
      async handle({ caller, params, query: { after, follow = true, deltas = true }, request, lasting }) {
        const session = await sessions.open(caller, params.name);
        const start = await check(Seq, request.headers.get("last-event-id") || (after ?? 0), "Last-Event-ID");
        return eventStream(async function* (left) {
          const signal = lasting(left);
          for await (const event of session.events({ after: start, follow, deltas, signal })) {
            yield `${event.type === "delta" ? "" : `id: ${event.seq}\n`}data: ${JSON.stringify(event)}\n\n`;
          }
          // A clean end would pass for the end of the log.
          if (!follow && signal.aborted) throw cutShort();
        });
      },
    }),
    route({
      method: "GET",
      path: "/v1/sessions/:name/log",
      summary: "Read a page of the log",
      scope: "read",
      query: z.strictObject({ after: Seq.optional(), limit: Seq.min(1).max(1000).optional() }),
      answers: z.object({ events: z.array(EventShape), next: z.number().optional() }),
      async handle({ caller, params, query: { after = 0, limit = 500 } }) {
        const stored = await runtime.store.read(await sessions.row(caller, params.name), after, limit + 1);
        const events = stored.slice(0, limit).map(decodeEvent);
        return { events, next: stored.length > limit ? events.at(-1)?.seq : undefined };
      },
    }),
    route({
      method: "GET",
      path: "/v1/sessions/:name/result",
      summary: "Wait until the session rests, or until the turn ends that took the message with this key",
      scope: "read",
      query: z.strictObject({ key: z.string().max(256).optional() }),
      answers: ResultShape,
      async handle({ caller, params, query, lasting }) {
        const result = await resultFor(runtime, await sessions.row(caller, params.name), query.key, lasting);
        if (result) return result;
        throw cutShort();
      },
    }),
  ],
});
