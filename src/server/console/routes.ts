// The routes that only the console needs. For all else it uses the same API as any client.

import { z } from "zod";
import { PerdureError } from "../../core/errors.ts";
import { type Caller, isOperator, type Scope } from "../../host/caller.ts";
import { Charts } from "../../host/charts.ts";
import { headOf, replayOf } from "../../host/console.ts";
import type { Host } from "../../host/host.ts";
import { inspectRequest } from "../../host/inspect.ts";
import { ConsoleInbox, type Listing, listSessions } from "../../host/lists.ts";
import { outcomeOf } from "../../host/waits.ts";
import { DIMENSIONS } from "../../observe/usage.ts";
import { MEASURES } from "../../transcript/figures.ts";
import { eventsOf } from "../../transcript/session-api.ts";
import { route, withRequestSignal } from "../route.ts";
import { sessionFilters } from "../routes/sessions.ts";

export interface Viewer {
  name: string;
  operator: boolean;
  scopes: readonly Scope[];
}

const Word = z.string().max(256).optional();

/** The operator sees every tenant, or the one asked for. Anyone else sees their own. */
const tenantFor = (caller: Caller, asked?: string) => (isOperator(caller) ? asked : caller.tenant);

async function readable(host: Host, listing: Promise<Listing>): Promise<Listing> {
  const { sessions, next } = await listing;
  return { sessions: await host.readable(sessions), next };
}

export function consoleRoutes({ runtime }: Host) {
  const inbox = new ConsoleInbox(runtime);
  const charts = new Charts(runtime);
  return [
    route({
      method: "GET",
      path: "/v1/console/viewer",
      summary: "For the console: show who is looking",
      scope: "read",
      handle: ({ caller }): Viewer => ({
        name: caller.user ?? caller.tenant,
        operator: isOperator(caller),
        scopes: caller.scopes,
      }),
    }),
    route({
      method: "GET",
      path: "/v1/console/sessions",
      summary: "For the console: list sessions, with their tenants",
      scope: "read",
      query: z.strictObject({
        state: z.enum(["idle", "running", "waiting", "suspended"]).optional(),
        tenant: Word,
        error: Word,
        ...sessionFilters,
      }),
      handle: ({ caller, host, query }) =>
        readable(host, listSessions(host, { ...query, tenant: tenantFor(caller, query.tenant) })),
    }),
    route({
      method: "GET",
      path: "/v1/console/inbox",
      summary: "For the console: list what waits for a person",
      scope: "read",
      query: z.strictObject({ cursor: Word }),
      handle: ({ caller, host, query }) => readable(host, inbox.page({ ...query, tenant: tenantFor(caller) })),
    }),
    route({
      method: "GET",
      path: "/v1/console/usage",
      summary: "For the console: add up cost, tokens, calls and sandbox time",
      scope: "read",
      query: z.strictObject({
        by: z.preprocess((list) => `${list}`.split(","), z.array(z.enum(DIMENSIONS))).optional(),
        since: Word,
        until: Word,
        tenant: Word,
        user: Word,
        agent: Word,
        version: Word,
        model: Word,
        largest: z.enum(MEASURES).optional(),
        limit: z.coerce.number().int().min(1).optional(),
      }),
      handle: ({ caller, host, query }) => charts.figures(host, { ...query, tenant: tenantFor(caller, query.tenant) }),
    }),
    route({
      method: "GET",
      path: "/v1/console/sessions/:name",
      summary: "For the console: show a session's status, and where its log ends",
      scope: "read",
      handle: ({ host, params }) => headOf(host.runtime, host.session(params.name)),
    }),
    route({
      method: "GET",
      path: "/v1/console/sessions/:name/waits/:id",
      summary: "For the console: show who answered a wait, and how",
      scope: "read",
      handle: async ({ host, params }) =>
        outcomeOf(host.runtime.store, await host.session(params.name).row(), params.id),
    }),
    route({
      method: "GET",
      path: "/v1/console/sessions/:name/requests/:seq",
      summary: "For the console: show what the model saw at the request with this seq",
      scope: "read",
      handle: async ({ host, params }) => inspectRequest(await eventsOf(host.session(params.name)), Number(params.seq)),
    }),
    route({
      method: "POST",
      path: "/v1/console/sessions/:name/replay",
      summary: "For the console: ask a session's steps again, running nothing, until the answers differ",
      scope: "read",
      body: z.strictObject({
        from: z.int().positive().optional(),
        // Not the Perdure-Tenant header, with which the caller would no longer be the operator.
        tenant: Word,
        model: Word,
        instructions: z.string().optional(),
        current: z.boolean().optional(),
      }),
      async handle({ caller, host, params, body: { tenant, ...request }, requestSignal }) {
        const owner = { ...caller, tenant: tenantFor(caller, tenant) ?? caller.tenant };
        const tenantHost = host.as(owner);
        await tenantHost.session(params.name).row();
        if (!isOperator(caller)) {
          const reason = "A replay's requests count against no quota, so only the operator may make one.";
          throw new PerdureError("forbidden", `${reason} Fork the session instead.`);
        }
        return withRequestSignal(requestSignal, (signal) => replayOf(tenantHost, params.name, { ...request, signal }));
      },
    }),
  ];
}
