export type { AccessRequest } from "../host/access.ts";
export type { Caller, Scope } from "../host/caller.ts";
export { tenancy } from "../host/tenancy.ts";
export { createServer, type Server, type ServerOptions } from "./server.ts";
