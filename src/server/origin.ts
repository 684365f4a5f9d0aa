import { isIP } from "node:net";
import { PerdureError } from "../core/errors.ts";

export interface OriginOptions {
  /** The names that the server is reached by, beside `localhost` and bare addresses. */
  hosts?: readonly string[];
  /** Other sites whose pages may call it, as in `https://app.example.com`. */
  origins?: readonly string[];
}

/**
 * Rejects cross-origin requests and DNS rebinding. Passing proves nothing about who is calling, and `X-Forwarded-*`
 * headers are ignored.
 */
export function checkOrigin(request: Request, { hosts = [], origins = [] }: OriginOptions): void {
  const host = request.headers.get("host") ?? new URL(request.url).host;
  const name = /^(?:\[([^\]]+)\]|([^:]+))(?::\d+)?$/.exec(host.toLowerCase())?.slice(1).join("") ?? "";
  if (name !== "localhost" && !isIP(name) && !hosts.some((allowed) => allowed.toLowerCase() === name)) {
    const remedy = "If it should, start it with --allow-host and that name.";
    throw new PerdureError("foreign-host", `This server does not go by the name ${JSON.stringify(host)}. ${remedy}`);
  }
  const origin = request.headers.get("origin");
  if (origin === null || origins.includes(origin) || URL.parse(origin)?.host === host.toLowerCase()) return;
  const remedy = "If they should, start it with --allow-origin and that origin.";
  throw new PerdureError("foreign-origin", `Pages from ${JSON.stringify(origin)} may not call this server. ${remedy}`);
}
