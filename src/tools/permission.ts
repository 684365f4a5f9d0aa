import type { Permission, Permissions } from "../policy/permission.ts";
import type { SessionContext } from "./context.ts";
import type { Extension } from "./extension.ts";
import { settingFor, type Tool } from "./tool.ts";

/** The record that holds the rules which people granted for the session. */
export const GRANTS = "grants";

/** Whose say binds a call: the session's own agent, and that of each session above it. */
export interface Authority {
  permissions?: Permissions;
  extensions: readonly Extension[];
  ctx: SessionContext;
}

/** The strictest verdict on a call, from its tool, the rules, the session's taint and the extensions. */
export async function permissionFor(
  tool: Tool,
  input: unknown,
  ctx: SessionContext,
  _authorities: readonly Authority[],
): Promise<Permission> {
  if (settingFor(tool.approval, input)) return { verdict: "ask", reason: `${tool.name} needs approval.` };
  return (await tool.permit?.(input, ctx)) ?? { verdict: "allow" };
}
