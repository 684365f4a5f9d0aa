import { PerdureError } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../runtime/creation.ts";

export { DEFAULT_TENANT };

/**
 * `read` sees sessions. `write` creates, messages, steers and schedules them. `approve` answers what waits for a
 * person. `sandbox` runs commands and fetches files. `admin` manages tokens and, in the default tenant, quotas.
 */
export const SCOPES = ["read", "write", "approve", "sandbox", "admin"] as const;
export type Scope = (typeof SCOPES)[number];

/** Who is behind a request or a connection, once that is proved. */
export interface Caller {
  tenant: string;
  /** Recorded as `by` on what they send, and on each call that follows from it. */
  user?: string;
  scopes: readonly Scope[];
  /** JSON that is logged with each of their messages, as `ctx.context`. Nothing in a request can set it. */
  context?: unknown;
  /** The only tools that an agent may use for them, as in `read` or `mcp__docs__*`. All, if absent. */
  tools?: readonly string[];
  /** When the proof runs out, in milliseconds since 1970. */
  expires?: number;
}

/** Whoever started the process: the holder of `PERDURE_TOKEN`, or the other end of standard I/O. */
export const OPERATOR: Caller = { tenant: DEFAULT_TENANT, user: "operator", scopes: SCOPES };

export const isOperator = ({ tenant, scopes, tools }: Caller) =>
  tenant === DEFAULT_TENANT && !tools && SCOPES.every((scope) => scopes.includes(scope));

export function requireScope({ scopes }: Caller, scope: Scope): void {
  if (scopes.includes(scope)) return;
  throw new PerdureError(
    "forbidden",
    `This needs the scope "${scope}", which the token lacks. Ask for one that has it.`,
  );
}
