import { Hono } from "hono";
import { cors } from "hono/cors";
import { PerdureError } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import { isEndUser, requireScope } from "../host/caller.ts";
import type { Host } from "../host/host.ts";
import type { Quotas } from "../host/quotas.ts";
import type { Authenticator } from "./authenticator.ts";
import { check, parseJson, readBytes } from "./body.ts";
import { consoleFile, type OidcProvider } from "./console/files.ts";
import { checkOrigin, type OriginOptions } from "./origin.ts";
import { problemResponse } from "./problems.ts";
import type { Route } from "./route.ts";

/** The checks between any request and its handler, on HTTP and WebSocket alike. */
export interface RequestGuards extends OriginOptions {
  host: Host;
  auth: Authenticator;
  quotas: Quotas;
  report(error: unknown): void;
}

interface AppParts {
  routes: Route[];
  /** Where the console sends people to sign in. */
  provider?: OidcProvider;
  /** Throws if the server should be sent no requests. */
  ready(): Promise<void>;
  metrics: { text(): Promise<string> };
  /** Handles a webhook, which is authenticated by its signature. */
  hook(name: string, request: Request): Promise<Response>;
}

const METHODS = ["GET", "POST", "PUT", "DELETE"];

export function createApp(guards: RequestGuards, { routes, provider, ready, metrics, hook }: AppParts): Hono {
  const app = new Hono();
  app.onError((error) => problemResponse(error, guards.report));

  // A probe knows the server by whatever name it likes, and learns nothing.
  app.get("/healthz", async (c) => {
    if (c.req.query("ready") !== undefined) await ready();
    return c.json({ status: "ok" });
  });

  app.use(async (c, next) => {
    checkOrigin(c.req.raw, guards);
    await next();
    c.res.headers.set("x-content-type-options", "nosniff");
    if (!c.res.headers.has("cache-control")) c.res.headers.set("cache-control", "no-store");
  });
  if (guards.origins?.length) app.use(cors({ origin: [...guards.origins], exposeHeaders: ["retry-after"] }));

  app.get("/metrics", async (c) => {
    const caller = await guards.auth.callerOf(c.req.raw);
    requireScope(caller, "read");
    if (caller.tenant !== DEFAULT_TENANT)
      throw new PerdureError("forbidden", "The metrics cover every tenant. Use a token of the default tenant.");
    return c.text(await metrics.text(), 200, { "content-type": "text/plain; version=0.0.4" });
  });
  app.post("/v1/hooks/:hook", (c) => hook(c.req.param("hook"), c.req.raw));
  for (const route of routes) {
    app.on(route.method, route.path, ({ req }) => answer(route, req.raw, req.param(), guards));
  }

  app.all("*", async ({ req }) => {
    const file = ["GET", "HEAD"].includes(req.method) && (await consoleFile(req.path, provider));
    if (file) return file;
    await guards.auth.callerOf(req.raw);
    const allow = METHODS.filter((method) =>
      app.router.match(method, req.path)[0].some(([[, { path }]]) => path !== "/*"),
    ).join(", ");
    if (allow) {
      const error = { code: "no-route", message: `There is no ${req.method} ${req.path}. Use ${allow}.` };
      return Response.json({ error }, { status: 405, headers: { allow } });
    }
    throw new PerdureError("no-route", `There is no ${req.method} ${req.path}. The routes are in /v1/openapi.json.`);
  });
  return app;
}

/** Authenticates first, so that the body of an unauthenticated request is never read. */
export async function answer(
  route: Route,
  request: Request,
  params: Record<string, string>,
  guards: RequestGuards,
): Promise<Response> {
  const host = guards.host.as(await guards.auth.callerOf(request));
  return handle(route, request, params, { ...guards, host }).catch((error) => Promise.reject(host.explain(error)));
}

async function handle(
  route: Route,
  request: Request,
  params: Record<string, string>,
  { host, auth, quotas }: RequestGuards,
) {
  const { caller } = host;
  await quotas.count(caller.tenant);
  if (!(route.endUsers && isEndUser(caller, route.scope))) requireScope(caller, route.scope);
  const query =
    route.query && (await check(route.query, Object.fromEntries(new URL(request.url).searchParams), "The query"));
  const body = route.body && (await check(route.body, parseJson(await readBytes(request)), "The body"));
  const requestSignal = (done = request.signal) => auth.requestSignal(request, [request.signal, done]);
  const given = await route.handle({ caller, host, params, body, query, request, requestSignal });
  return given instanceof Response ? given : Response.json(given ?? {}, { status: route.status });
}
