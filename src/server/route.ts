// How a part of the server is declared. To add one, write a function from `Services` to a `Mount`, and list it in
// mounts.ts. Every route is then authenticated, checked, described in the OpenAPI document and tried by the tests.

import type { WebSocket } from "ws";
import type { z } from "zod";
import type { Caller, Scope } from "../host/caller.ts";
import type { Host } from "../host/host.ts";
import type { Provider } from "./console/files.ts";

/** What the parts of a server share. A handler reaches sessions through its context's `host`. */
export interface Services {
  /** The operator's. */
  host: Host;
  /** Aborts when the server begins to shut down. */
  closing: AbortSignal;
  card?: { name?: string; description?: string };
  /** Where the console sends people to sign in. */
  provider?: Provider;
}

export interface Mount {
  routes?: Route[];
  /** Static files, given with no token. Asked for a GET outside `/v1` that no route takes. */
  files?(path: string, request: Request): Response | undefined | Promise<Response | undefined>;
  /**
   * By path. The token, Origin and Host have been checked, and the socket closes when the token is revoked or expires.
   * A browser, which cannot set a header, offers the subprotocols `perdure` and `bearer.<token>`.
   * Each gives the function that takes a message, once it is counted, and resolves when that is answered.
   */
  sockets?: Record<string, (socket: WebSocket, caller: Caller) => (message: Buffer) => Promise<void>>;
}

type Params<Path> = Path extends `${string}:${infer Name}/${infer Rest}`
  ? Name | Params<Rest>
  : Path extends `${string}:${infer Name}`
    ? Name
    : never;

export interface RouteContext<Names extends string = string, Body = unknown, Query = unknown> {
  caller: Caller;
  /** With the caller's tenant and rights. */
  host: Host;
  params: Record<Names, string>;
  body: Body;
  query: Query;
  /** Its body has been read. */
  request: Request;
  /** For a stream: aborts when the client leaves, its token lapses or the server closes. Abort `done` at its end. */
  lasting(done?: AbortSignal): AbortSignal;
}

export interface Route<Path extends string = string, Body = unknown, Query = unknown> {
  method: "GET" | "POST" | "PUT" | "DELETE";
  /** With `:name` for a parameter. A session's is always called `name`. */
  path: Path;
  summary: string;
  scope: Scope;
  /** End users may call it too. Its handler must then reach sessions only through `host`, and never `host.runtime`. */
  endUsers?: true;
  body?: z.ZodType<Body>;
  /** An object. Its values arrive as text, so numbers need `z.coerce`. */
  query?: z.ZodType<Query>;
  /** The request headers that it honours, with what each is for. */
  headers?: Record<string, string>;
  /** The JSON that it answers, or the media type of anything else. Only for the OpenAPI document. */
  answers?: z.ZodType | string;
  /** The JSON in the `data` of each server-sent event. Only for the OpenAPI document. */
  streams?: z.ZodType;
  /** It may answer 204. */
  mayBeEmpty?: true;
  /** 200 by default. */
  status?: 201 | 202;
  /** Gives a `Response`, or a value to send as JSON. A `PerdureError` becomes the status that its code stands for. */
  handle(context: RouteContext<Params<Path>, Body, Query>): unknown;
}

/** Declares a route, so that its handler's argument is typed by its path and schemas. */
export function route<Path extends string, Body = undefined, Query = undefined>(declared: Route<Path, Body, Query>) {
  return declared as unknown as Route;
}

/** Waits for as long as the request lasts, and no longer. */
export function during<T>(lasting: RouteContext["lasting"], wait: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const done = new AbortController();
  return wait(lasting(done.signal)).finally(() => done.abort());
}
