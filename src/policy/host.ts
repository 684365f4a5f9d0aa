// How a host is written, for the settings and the proxy alike.

/** A name, an address, `*.name` or `*`. With no port, it stands for every port. */
export interface HostPattern {
  host: string;
  port?: number;
}

const AUTHORITY = /^(\[[\da-f:.]+\]|[^\s:/?#@\\[\]*]+)(?::(\d{1,5}))?$/i;
const NAME = /^[\w-]{1,63}(\.[\w-]{1,63})*$/;
const MAX_NAME_LENGTH = 253;

/** Reads `host` or `host:port`. The URL parser settles letter case, Unicode and such spellings as `0x7f.1`. */
export function readAuthority(text: string): HostPattern | undefined {
  const [, spelling, digits] = AUTHORITY.exec(text) ?? [];
  const port = digits === undefined ? undefined : Number(digits);
  if (!spelling || !URL.canParse(`http://${spelling}`) || port === 0 || (port ?? 0) > 65_535) return undefined;
  const host = new URL(`http://${spelling}`).hostname.replace(/^\[|\]$|\.$/g, "");
  return spelling.startsWith("[") || (host.length <= MAX_NAME_LENGTH && NAME.test(host)) ? { host, port } : undefined;
}

/** Reads an entry of an allow list, or gives undefined if it is not one. An IPv6 address alone needs no brackets. */
export function readHostPattern(entry: string): HostPattern | undefined {
  const text = entry.trim();
  if (!text.startsWith("*")) return readAuthority(text) ?? readAuthority(`[${text}]`);
  if (!/^\*($|[.:])/.test(text)) return undefined;
  const parsed = readAuthority(`x${text.slice(1)}`);
  // A final dot is dropped, so `*.` must not pass for `*`.
  return parsed && (parsed.host !== "x" || text[1] !== ".")
    ? { ...parsed, host: `*${parsed.host.slice(1)}` }
    : undefined;
}
