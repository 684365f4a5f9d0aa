// Host syntax, shared by the settings and the egress proxy.

/** A name, an address, `*.name` or `*`. With no port, it matches every port. */
export interface HostPattern {
  host: string;
  port?: number;
}

const AUTHORITY = /^(\[[\da-f:.]+\]|[^\s:/?#@\\[\]*]+)(?::(\d{1,5}))?$/i;
const NAME = /^[\w-]{1,63}(\.[\w-]{1,63})*$/;
const MAX_NAME_LENGTH = 253;

/** Parses `host` or `host:port`. The URL parser normalises case, Unicode and forms such as `0x7f.1`. */
export function parseAuthority(text: string): HostPattern | undefined {
  const [, spelling, digits] = AUTHORITY.exec(text) ?? [];
  const port = digits === undefined ? undefined : Number(digits);
  if (!spelling || !URL.canParse(`http://${spelling}`) || port === 0 || (port ?? 0) > 65_535) return undefined;
  const host = new URL(`http://${spelling}`).hostname.replace(/^\[|\]$|\.$/g, "");
  return spelling.startsWith("[") || (host.length <= MAX_NAME_LENGTH && NAME.test(host)) ? { host, port } : undefined;
}

/**
 * Parses an allow-list entry, or returns undefined if it is invalid. An IPv6 address with no port needs no brackets.
 */
export function readHostPattern(entry: string): HostPattern | undefined {
  const text = entry.trim();
  if (!text.startsWith("*")) return parseAuthority(text) ?? parseAuthority(`[${text}]`);
  if (!/^\*($|[.:])/.test(text)) return undefined;
  const parsed = parseAuthority(`x${text.slice(1)}`);
  // A trailing dot is dropped, so `*.` would otherwise be read as `*`.
  return parsed && (parsed.host !== "x" || text[1] !== ".")
    ? { ...parsed, host: `*${parsed.host.slice(1)}` }
    : undefined;
}
