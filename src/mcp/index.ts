export type { McpServerConfig } from "./config.ts";
export { connectMcp, type Mcp, type McpOptions, type McpStatus } from "./connect.ts";
export { type LoginOptions, loginMcp } from "./login.ts";
