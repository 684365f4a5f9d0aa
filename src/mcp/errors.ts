// What a failed request says about its effect.

import {
  InsufficientScopeError,
  OAuthClientFlowError,
  OAuthError,
  ProtocolError,
  SdkHttpError,
  SseError,
  UnauthorizedError,
} from "@modelcontextprotocol/client";
import { messageOf, PerdureError } from "../core/errors.ts";
import { STREAM_CUT } from "./http-transport.ts";

/** Errors that say nothing of the effect: a cut stream, and a timeout that a proxy passes on. */
const UNKNOWN_OUTCOME_CODES = [STREAM_CUT, -32001];
const NEVER_CONNECTED = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];

/** An error and what caused it, outermost first. */
function causeChain(error: unknown): unknown[] {
  const chain: unknown[] = [];
  for (let link = error; link && !chain.includes(link); link = Object(link).cause ?? Object(link).data?.cause) {
    chain.push(link);
  }
  return chain;
}

export function statusOf(error: unknown): number | undefined {
  return error instanceof SdkHttpError ? error.status : error instanceof SseError ? error.code : undefined;
}

export function needsLogin(error: unknown): boolean {
  const kinds = [UnauthorizedError, InsufficientScopeError, OAuthError];
  return causeChain(error).some((link) => statusOf(link) === 401 || kinds.some((kind) => link instanceof kind));
}

/** The server rejected the request, or was never reached. Otherwise it may have done what was asked. */
export function wasRefused(error: unknown): boolean {
  const status = statusOf(error) ?? 0;
  if (error instanceof ProtocolError && UNKNOWN_OUTCOME_CODES.includes(error.code)) return false;
  if ([ProtocolError, OAuthClientFlowError, PerdureError].some((kind) => error instanceof kind)) return true;
  if (needsLogin(error) || (status >= 400 && status < 500)) return true;
  return causeChain(error).some((link) => NEVER_CONNECTED.includes(Object(link).code));
}

/** The innermost cause, on one line. `fetch` wraps the useful one in "fetch failed". */
export function causeOf(error: unknown): string {
  const root = causeChain(error).at(-1);
  const text = messageOf(root) || Object(root).code || messageOf(error);
  return text.replace(/\s+/g, " ").trim().slice(0, 1000).replace(/\.$/, "");
}

/** Why a server cannot be used, with the remedy. */
export function unavailable(name: string, error: unknown): PerdureError {
  if (error instanceof PerdureError) return error;
  const [code, text] = needsLogin(error)
    ? ["mcp-login", `needs a login. Run: perdure mcp login ${name}`]
    : ["mcp-unavailable", `is not available: ${causeOf(error)}. Check its settings, then run: perdure mcp list`];
  return new PerdureError(code, `The MCP server "${name}" ${text}`, { cause: error });
}
