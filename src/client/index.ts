export type { Delta, Event } from "../core/events.ts";
export type { Result, Status } from "../core/result.ts";
export type { Item } from "../transcript/items.ts";
export { type Client, connect } from "./client.ts";
export type { RemoteSession } from "./session.ts";
export { type ClientOptions, ServerError } from "./transport.ts";
