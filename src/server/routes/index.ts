import type { Host } from "../../host/host.ts";
import type { Quotas } from "../../host/quotas.ts";
import { a2aRoutes, type CardOptions } from "../a2a/routes.ts";
import { agUiRoute } from "../chat/ag-ui.ts";
import { aiSdkRoutes } from "../chat/use-chat.ts";
import { reviewRoutes } from "../console/review.ts";
import { consoleRoutes } from "../console/routes.ts";
import { openApiRoute } from "../openapi.ts";
import type { Route } from "../route.ts";
import type { Tokens } from "../tokens.ts";
import { eventRoutes } from "./events.ts";
import { identityRoutes } from "./identity.ts";
import { inboxRoutes } from "./inbox.ts";
import { sandboxRoutes } from "./sandbox.ts";
import { scheduleRoutes } from "./schedules.ts";
import { sessionRoutes } from "./sessions.ts";

/** Each of these is authenticated, validated, described in the OpenAPI document and tried by the tests. */
export function allRoutes(host: Host, tokens: Tokens, quotas: Quotas, card?: CardOptions): Route[] {
  const routes = [
    ...sessionRoutes,
    ...inboxRoutes,
    ...eventRoutes,
    ...scheduleRoutes,
    ...sandboxRoutes,
    ...a2aRoutes(card),
    ...Object.values(aiSdkRoutes()),
    agUiRoute(),
    ...consoleRoutes(host),
    ...reviewRoutes,
    ...identityRoutes(tokens, quotas),
  ];
  return [...routes, openApiRoute(routes)];
}
