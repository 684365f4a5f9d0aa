import { isIP } from "node:net";
import ipaddr from "ipaddr.js";
import { PerdureError } from "../../core/errors.ts";

/** Where a command wants to connect. The host has one spelling: lower case, no final dot, no brackets. */
export interface Destination {
  host: string;
  port: number;
}

/** A name, an address, `*.name` or `*`. With no port, it stands for every port. */
export interface HostPattern {
  host: string;
  port?: number;
}

const AUTHORITY = /^(\[[\da-f:.]+\]|[^\s:/?#@\\[\]*]+)(?::(\d{1,5}))?$/i;
const NAME = /^[\w-]{1,63}(\.[\w-]{1,63})*$/;
const MAX_NAME_LENGTH = 253;

/** Reads `host` or `host:port`. The URL parser settles letter case, Unicode and such spellings as `0x7f.1`. */
function parseAuthority(text: string): HostPattern | undefined {
  const [, spelling, digits] = AUTHORITY.exec(text) ?? [];
  const port = digits === undefined ? undefined : Number(digits);
  if (!spelling || !URL.canParse(`http://${spelling}`) || port === 0 || (port ?? 0) > 65_535) return undefined;
  const host = new URL(`http://${spelling}`).hostname.replace(/^\[|\]$|\.$/g, "");
  if (isIP(host)) return { host: plainAddress(host), port };
  return host.length <= MAX_NAME_LENGTH && NAME.test(host) ? { host, port } : undefined;
}

/** An address in its one spelling, with IPv4 taken out of any `::ffff:` wrapping. */
export const plainAddress = (address: string) => ipaddr.process(address).toString();

export function parseDestination(authority: string, defaultPort?: number): Destination | undefined {
  const parsed = parseAuthority(authority);
  const port = parsed?.port ?? defaultPort;
  return parsed && port ? { host: parsed.host, port } : undefined;
}

/** Reads an entry of an allow list, or gives undefined if it is not one. */
export function parseHostPattern(entry: string): HostPattern | undefined {
  const text = entry.trim();
  if (isIP(text)) return { host: plainAddress(text) };
  if (!text.startsWith("*")) return parseAuthority(text);
  if (!/^\*($|[.:])/.test(text)) return undefined;
  const parsed = parseAuthority(`x${text.slice(1)}`);
  return parsed && text !== "*." ? { ...parsed, host: `*${parsed.host.slice(1)}` } : undefined;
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
