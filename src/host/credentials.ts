const SECRET_PARAMETER = /key|token|secret|sig|auth|pass|code|credential/i;

/** A URL that is safe to print and to log. Anything else comes back as it is. */
export function withoutCredentials(address: string): string {
  if (!address.includes("://")) return address;
  // PostgreSQL takes addresses that are no URL, such as postgres://me:password@/db?host=/run/postgresql.
  if (!URL.canParse(address)) {
    return address
      .replace(/(:\/\/[^:]*):.*@/s, "$1@")
      .replace(/(?<=[?&])([^=&]*)=[^&]*&?/g, (pair, name) => (SECRET_PARAMETER.test(name) ? "" : pair));
  }
  const url = new URL(address);
  const secrets = [...url.searchParams.keys()].filter((name) => SECRET_PARAMETER.test(name));
  // Over HTTP, a name alone is how many services take a token. A database needs the name, and it is no secret.
  const secretName = url.protocol.startsWith("http") && url.username;
  if (!url.password && !secretName && secrets.length === 0) return address;
  url.password = "";
  if (secretName) url.username = "";
  for (const name of secrets) url.searchParams.delete(name);
  return url.href;
}
