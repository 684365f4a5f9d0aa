import { PerdureError } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";

/**
 * `read` sees sessions. `write` creates, messages, steers and schedules them. `approve` answers what waits for a
 * person. `sandbox` runs commands and fetches files. `admin` manages tokens and, in the default tenant, quotas.
 */
const STAFF_SCOPES = ["read", "write", "approve", "sandbox", "admin"] as const;
/** `chat` is an end user's: they reach only their own sessions, and see only the conversation. */
export const SCOPES = [...STAFF_SCOPES, "chat"] as const;
export type Scope = (typeof SCOPES)[number];

/** The authenticated identity behind a request or a connection. */
export interface Caller {
  tenant: string;
  /** Recorded as `by` on what they send, and on each call that follows from it. */
  user?: string;
  scopes: readonly Scope[];
  /** JSON that is logged with each of their messages, as `ctx.context`. Nothing in a request can set it. */
  context?: unknown;
  /** The only tools that an agent may use for them, as in `read` or `mcp__docs__*`. All, if absent. */
  tools?: readonly string[];
  /** The W3C header of their request. The turns that they start join that trace. */
  traceparent?: string;
  /** When their credentials expire, in milliseconds since 1970. */
  expires?: number;
}

/** A caller as an app's own sign-in gives it. With no `scopes`, it is an end user. */
export type SignedIn = Omit<Caller, "tenant" | "scopes" | "traceparent"> & Partial<Pick<Caller, "tenant" | "scopes">>;

/** Whoever started the process: the holder of `PERDURE_TOKEN`, or the other end of standard I/O. */
export const OPERATOR: Caller = { tenant: DEFAULT_TENANT, user: "operator", scopes: STAFF_SCOPES };

export const isOperator = ({ tenant, scopes, tools }: Caller) =>
  tenant === DEFAULT_TENANT && !tools && STAFF_SCOPES.every((scope) => scopes.includes(scope));

/** Whether the caller lacks `scope`, and so can only act as an end user. */
export const isEndUser = ({ scopes }: Caller, scope: Scope = "read") =>
  scopes.includes("chat") && !scopes.includes(scope);

/** Who owns the sessions that a caller creates. The operator is no user of the app. */
export const defaultOwner = (caller: Caller) =>
  caller.user === OPERATOR.user && !isEndUser(caller) ? undefined : caller.user;

export function requireScope({ scopes }: Caller, scope: Scope): void {
  if (scopes.includes(scope)) return;
  throw new PerdureError(
    "forbidden",
    `This needs the scope "${scope}", which the token lacks. Ask for one that has it.`,
  );
}
