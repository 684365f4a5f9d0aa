import {
  A2A_VERSION_HEADER,
  AgentCard,
  CancelTaskRequest,
  formatSSEEvent,
  GetTaskRequest,
  ListTasksRequest,
  SendMessageRequest,
  SubscribeToTaskRequest,
} from "@a2a-js/sdk";
import { RequestMalformedError } from "@a2a-js/sdk/errors";
import { JsonRpcTransportHandler, ServerCallContext, validateVersion } from "@a2a-js/sdk/server";
import { eventStream } from "../event-stream.ts";
import type { RouteContext } from "../route.ts";
import { Handler } from "./handler.ts";
import type { CardOptions } from "./routes.ts";

declare const VERSION: string;

const REQUESTS = new Map<unknown, { fromJSON(params: unknown): unknown }>([
  ["SendMessage", SendMessageRequest],
  ["SendStreamingMessage", SendMessageRequest],
  ["GetTask", GetTaskRequest],
  ["ListTasks", ListTasksRequest],
  ["CancelTask", CancelTaskRequest],
  ["SubscribeToTask", SubscribeToTaskRequest],
]);

/** The SDK would report unreadable parameters as an internal error. */
function checkParams({ method, params }: Record<string, unknown>): void {
  try {
    REQUESTS.get(method)?.fromJSON(params ?? {});
  } catch {
    throw new RequestMalformedError(`The parameters do not have the shape that ${method} takes.`);
  }
}

/** Where the caller reached this server. A proxy that ends TLS says so in a header. */
function originOf({ url, headers }: Request): string {
  const { protocol, host } = new URL(url);
  return `${headers.get("x-forwarded-proto") === "https" ? "https:" : protocol}//${host}`;
}

/** It may come in the query too, and a patch number does not count. */
function versionOf({ url, headers }: Request): string | undefined {
  const given = headers.get(A2A_VERSION_HEADER) ?? new URL(url).searchParams.get(A2A_VERSION_HEADER);
  return given?.replace(/^(\d+\.\d+)\.\d+$/, "$1");
}

function cardOf(request: Request, about: CardOptions = {}): AgentCard {
  const {
    name = "Perdure",
    description = "An agent that takes tasks in plain language, and keeps them through restarts.",
  } = about;
  return AgentCard.fromJSON({
    name,
    description,
    version: VERSION,
    supportedInterfaces: [{ url: `${originOf(request)}/v1/a2a`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
    capabilities: { streaming: true, pushNotifications: false },
    securitySchemes: { token: { httpAuthSecurityScheme: { scheme: "Bearer" } } },
    securityRequirements: [{ schemes: { token: { list: [] } } }],
    defaultInputModes: ["text/plain", "application/json", "image/png", "image/jpeg", "image/gif", "image/webp"],
    defaultOutputModes: ["text/plain", "application/json"],
    skills: [{ id: "task", name, description, tags: ["general"] }],
  });
}

export const agentCard = (request: Request, about?: CardOptions) => AgentCard.toJSON(cardOf(request, about));

/** Answers a JSON-RPC request with one response, or with a stream of them. */
export async function answer({ host, body, request, requestSignal }: RouteContext<string, Record<string, unknown>>) {
  const card = cardOf(request);
  const failure = (error: unknown) => ({
    jsonrpc: "2.0",
    id: body.id ?? null,
    error: JsonRpcTransportHandler.mapToJSONRPCError(error),
  });
  try {
    const context = new ServerCallContext({ requestedVersion: versionOf(request) });
    validateVersion(context.requestedVersion, card, "JSONRPC");
    checkParams(body);
    const handler = new Handler({ host, card, origin: originOf(request), requestSignal });
    const responses = await new JsonRpcTransportHandler(handler).handle(body, context);
    if (!(Symbol.asyncIterator in responses)) return responses;
    // An error comes with the first response, and is better sent as plain JSON than as a stream.
    const first = await responses.next();
    return eventStream(async function* () {
      try {
        if (!first.done) yield formatSSEEvent(first.value);
        for await (const response of responses) yield formatSSEEvent(response);
      } catch (error) {
        yield formatSSEEvent(failure(error));
      }
    });
  } catch (error) {
    return failure(error);
  }
}
