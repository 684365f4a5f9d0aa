// How a route is declared. To add one, list it in routes/index.ts.

import type { z } from "zod";
import type { Caller, Scope } from "../host/caller.ts";
import type { Host } from "../host/host.ts";

type PathParams<Path> = Path extends `${string}:${infer Name}/${infer Rest}`
  ? Name | PathParams<Rest>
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
  /** For a stream: aborts when the client leaves, its token stops being valid or the server closes. Abort `done` at its end. */
  requestSignal(done?: AbortSignal): AbortSignal;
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
  handle(context: RouteContext<PathParams<Path>, Body, Query>): unknown;
}

/** Declares a route, so that its handler's argument is typed by its path and schemas. */
export function route<Path extends string, Body = undefined, Query = undefined>(declared: Route<Path, Body, Query>) {
  return declared as unknown as Route;
}

/** Runs `wait` with a signal that aborts when the request ends. */
export function withRequestSignal<T>(
  requestSignal: RouteContext["requestSignal"],
  wait: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const done = new AbortController();
  return wait(requestSignal(done.signal)).finally(() => done.abort());
}
