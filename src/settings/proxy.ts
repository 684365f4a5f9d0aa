/** The proxy that the environment names for a URL, read as curl reads it. One with no scheme speaks plain HTTP. */
export function proxyFor(url: URL, env: Record<string, string | undefined>): URL | undefined {
  const read = (name: string) => (env[name] || env[name.toUpperCase()] || "").trim();
  const variable = [`${url.protocol.slice(0, -1)}_proxy`, "all_proxy"].find(read);
  if (!variable || isExempt(url, read("no_proxy"))) return undefined;
  const given = read(variable).replace(/^(?!\w+:\/\/)/, "http://");
  if (URL.canParse(given) && /^https?:/i.test(given)) return new URL(given);
  throw new Error(`${variable.toUpperCase()} is not an HTTP or HTTPS proxy`);
}

function isExempt(url: URL, list: string): boolean {
  const ownPort = url.port || (url.protocol === "https:" ? "443" : "80");
  return list.split(/[,\s]+/).some((entry) => {
    const [, host, port = ownPort] = /^\*?\.?(.+?)(?::(\d+))?$/.exec(entry.toLowerCase()) ?? [];
    return host === "*" || (port === ownPort && `.${url.hostname}`.endsWith(`.${host}`));
  });
}
