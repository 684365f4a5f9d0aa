export type { Caller, Scope } from "./caller.ts";
export { createServer, type Server, type ServerOptions } from "./server.ts";
export { tenancy } from "./tenancy.ts";
