import { isIP } from "node:net";
import ipaddr from "ipaddr.js";
import { PerdureError } from "../../core/errors.ts";
import { type HostPattern, parseAuthority, readHostPattern } from "../../policy/host.ts";

/** Where a command wants to connect. The host has one spelling: lower case, no final dot, no brackets. */
export interface Destination {
  host: string;
  port: number;
}

/** An address in its one spelling, with IPv4 taken out of any `::ffff:` wrapping. */
export const plainAddress = (address: string) => ipaddr.process(address).toString();

const plainHost = (host: string) => (isIP(host) ? plainAddress(host) : host);

export function parseDestination(authority: string, defaultPort?: number): Destination | undefined {
  const parsed = parseAuthority(authority);
  const port = parsed?.port ?? defaultPort;
  return parsed && port ? { host: plainHost(parsed.host), port } : undefined;
}

/** Reads an entry of an allow list, or gives undefined if it is not one. */
export function parseHostPattern(entry: string): HostPattern | undefined {
  const parsed = readHostPattern(entry);
  return parsed && { ...parsed, host: plainHost(parsed.host) };
}

/** As `parseHostPattern`, for settings, where a bad entry must be refused. */
export function hostPattern(entry: string): HostPattern {
  const pattern = parseHostPattern(entry);
  if (pattern) return pattern;
  const remedy = 'Write it as "example.com", "*.example.com" or "127.0.0.1:8080", with no scheme or path.';
  throw new PerdureError("invalid-host", `${JSON.stringify(entry)} is not a host. ${remedy}`);
}

/** `*.example.com` covers names at any depth below `example.com`, and not that name itself. */
export function covers(pattern: HostPattern, { host, port }: Destination): boolean {
  if (pattern.port !== undefined && pattern.port !== port) return false;
  return pattern.host.startsWith("*") ? host.endsWith(pattern.host.slice(1)) : pattern.host === host;
}

/** The destination as `host:port`, which is also the entry of an allow list that admits it alone. */
export const authorityOf = ({ host, port }: Destination) => `${isIP(host) === 6 ? `[${host}]` : host}:${port}`;
