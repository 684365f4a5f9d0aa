export type { Caller, Scope } from "../host/caller.ts";
export { tenancy } from "../host/tenancy.ts";
export { createServer, type Server, type ServerOptions } from "./server.ts";
