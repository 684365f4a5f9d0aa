// The console's files, and the routes that only it needs. For all else it uses the same API as any client.

import { z } from "zod";
import { textOf } from "../../core/content.ts";
import { PerdureError } from "../../core/errors.ts";
import type { Draft } from "../../core/events.ts";
import { type Caller, isOperator } from "../../host/caller.ts";
import { logOf, replay } from "../../observe/replay.ts";
import { DIMENSIONS } from "../../observe/usage.ts";
import { reachable } from "../../runtime/agents.ts";
import { Log } from "../../runtime/log.ts";
import { statusOf } from "../../runtime/report.ts";
import { during, type Mount, route, type Services } from "../route.ts";
import { Charts } from "./charts.ts";
import { consoleFile } from "./files.ts";
import { Inbox, type Listed, listSessions } from "./lists.ts";
import { inspectRequest } from "./request.ts";

/** A session's status, and the length that its log had then, so that a page can read from the end. */
export type Head = Listed & { seq: number; parent?: string; unread: { id?: string; text: string }[] };

export interface Viewer {
  name: string;
  operator: boolean;
}

const Word = z.string().max(4096).optional();

/** The operator sees every tenant, or the one asked for. Anyone else sees their own. */
const tenantFor = (caller: Caller, asked?: string) => (isOperator(caller) ? asked : caller.tenant);

export const webConsole = (services: Services): Mount => ({
  files: consoleFile,
  routes: [...overviewRoutes(services), ...sessionRoutes(services), replayRoute(services)],
});

function overviewRoutes({ host: { runtime } }: Services) {
  const inbox = new Inbox(runtime);
  const charts = new Charts(runtime);
  return [
    route({
      method: "GET",
      path: "/v1/console/viewer",
      summary: "For the console: show who is looking",
      scope: "read",
      handle: ({ caller }): Viewer => ({ name: caller.user ?? caller.tenant, operator: isOperator(caller) }),
    }),
    route({
      method: "GET",
      path: "/v1/console/sessions",
      summary: "For the console: list sessions, with their tenants",
      scope: "read",
      query: z.strictObject({
        state: z.enum(["idle", "running", "waiting", "suspended"]).optional(),
        search: Word,
        agent: Word,
        tenant: Word,
        error: Word,
        cursor: Word,
      }),
      handle: ({ caller, query }) => listSessions(runtime, { ...query, tenant: tenantFor(caller, query.tenant) }),
    }),
    route({
      method: "GET",
      path: "/v1/console/inbox",
      summary: "For the console: list what waits for a person",
      scope: "read",
      query: z.strictObject({ cursor: Word }),
      handle: ({ caller, query }) => inbox.page({ ...query, tenant: tenantFor(caller) }),
    }),
    route({
      method: "GET",
      path: "/v1/console/usage",
      summary: "For the console: add up cost, tokens, calls and sandbox time",
      scope: "read",
      query: z.strictObject({
        by: z.preprocess((list) => `${list}`.split(","), z.array(z.enum(DIMENSIONS))).optional(),
        since: Word,
        tenant: Word,
        agent: Word,
      }),
      handle: ({ caller, query }) => charts.figures({ ...query, tenant: tenantFor(caller, query.tenant) }),
    }),
  ];
}

function sessionRoutes({ host: { runtime } }: Services) {
  return [
    route({
      method: "GET",
      path: "/v1/console/sessions/:name",
      summary: "For the console: show a session's status, and where its log ends",
      scope: "read",
      async handle({ host, params }): Promise<Head> {
        const { store } = runtime;
        const row = await host.session(params.name).row();
        const inbox = await store.inbox(row);
        const log = await new Log(store, row).load();
        const status = await statusOf(
          log,
          inbox.map(({ key }) => key),
          runtime.host.clock.now(),
        );
        const unread = inbox
          .map(({ body }): Draft => JSON.parse(body))
          .flatMap(({ type, data, content }) =>
            type === "message.received" ? { id: data.id, text: textOf(content) } : [],
          );
        return { ...status, tenant: row.tenant, seq: log.state.seq, parent: log.state.parent?.session, unread };
      },
    }),
    route({
      method: "GET",
      path: "/v1/console/sessions/:name/requests/:seq",
      summary: "For the console: show what the model saw at the request with this seq",
      scope: "read",
      handle: async ({ host, params }) => inspectRequest(await logOf(host.session(params.name)), Number(params.seq)),
    }),
  ];
}

function replayRoute({ host: { runtime } }: Services) {
  return route({
    method: "POST",
    path: "/v1/console/sessions/:name/replay",
    summary: "For the console: ask a session's steps again, running nothing, until the answers differ",
    scope: "read",
    body: z.strictObject({
      from: z.int().positive().optional(),
      tenant: Word,
      model: Word,
      instructions: z.string().optional(),
      current: z.boolean().optional(),
    }),
    async handle({ caller, host, params, body: { tenant, model, current, ...options }, lasting }) {
      const owner = { ...caller, tenant: tenantFor(caller, tenant) ?? caller.tenant };
      const session = host.as(owner).session(params.name);
      const row = await session.row();
      if (!isOperator(caller)) {
        const reason = "A replay's requests count against no quota, so only the operator may make one.";
        throw new PerdureError("forbidden", `${reason} Fork the session instead.`);
      }
      // Only the session's own agent knows where its model is served. A subagent's is known only to its parent.
      const { state } = await new Log(runtime.store, row).load();
      const first = row.parent || (model && !current) ? undefined : await runtime.host.agents.of(row, state);
      const agent = first && (reachable(first, state.config?.agent ?? first.name) ?? first);
      const latest = first && current ? (runtime.host.agents.versions(first.name).at(-1) ?? first) : undefined;
      const subject = {
        model: model ? await session.otherModel(model) : latest ? undefined : agent?.model,
        agent: latest,
      };
      return during(lasting, (signal) => replay(session, { ...options, ...subject, signal }));
    },
  });
}
