import { PerdureError } from "../../core/errors.ts";
import type { SignedIn } from "../../host/caller.ts";
import { answer, type RequestGuards } from "../http.ts";
import { checkOrigin } from "../origin.ts";
import { problemResponse } from "../problems.ts";
import type { Route } from "../route.ts";
import { agUiRoute } from "./ag-ui.ts";
import { aiSdkRoutes } from "./use-chat.ts";

export type ChatHandler = (
  request: Request,
  options?: {
    /** Who is signed in. Without one, the server's `authenticate` and tokens are asked. */
    caller?: SignedIn;
    /** The name of the agent that a new session gets. */
    agent?: string;
  },
) => Promise<Response>;

export function chatHandler(protocol: "chat" | "agUi", guards: RequestGuards): ChatHandler {
  return async (request, { caller, agent } = {}) => {
    try {
      // The app's own server decides which host names it accepts. Another site's page is still rejected.
      const name = (request.headers.get("host") ?? new URL(request.url).host).replace(/:\d+$/, "");
      checkOrigin(request, { ...guards, hosts: [name] });
      const auth = caller ? guards.auth.signedInAs(caller) : guards.auth;
      const [route, params] = chatRouteOf(request, protocol, agent);
      const response = await answer(route, request, params, { ...guards, auth, host: guards.host.offering(agent) });
      response.headers.set("cache-control", "no-store, no-transform");
      return response;
    } catch (error) {
      return problemResponse(error, guards.report);
    }
  };
}

/** The route that a request to an app's own chat URL stands for, by its method and the end of its path. */
function chatRouteOf(request: Request, protocol: "chat" | "agUi", agent?: string): [Route, { name: string }] {
  const { send, history, stream, stop } = aiSdkRoutes(agent);
  const [last = "", before = ""] = new URL(request.url).pathname.split("/").filter(Boolean).reverse();
  const named = (segment: string) => ({ name: new URLSearchParams(`name=${segment}`).get("name") ?? "" });
  if (request.method === "POST" && last === "stop") return [stop, named(before)];
  if (request.method === "POST") return [protocol === "chat" ? send : agUiRoute(agent), named("")];
  if (request.method === "GET" && protocol === "chat") {
    return last === "stream" ? [stream, named(before)] : [history, named(last)];
  }
  throw new PerdureError("no-route", `A chat route takes no ${request.method}. Use POST.`);
}
