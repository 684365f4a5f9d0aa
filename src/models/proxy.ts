import type { ClientRequest } from "node:http";
import { HttpsProxyAgent } from "https-proxy-agent";
import { Fault } from "./faults.ts";
import type { Environment } from "./providers.ts";

/** The proxy that the environment names for a URL. One with no scheme speaks plain HTTP, as it does for curl. */
export function proxyFor(url: URL, env: Environment): URL | undefined {
  const read = (name: string) => (env[name] || env[name.toUpperCase()] || "").trim();
  const variable = [`${url.protocol.slice(0, -1)}_proxy`, "all_proxy"].find(read);
  if (!variable || isExempt(url, read("no_proxy"))) return undefined;
  const given = read(variable).replace(/^(?!\w+:\/\/)/, "http://");
  if (URL.canParse(given) && /^https?:/i.test(given)) return new URL(given);
  const remedy = "Give it as http://host:port, or name the model's host in NO_PROXY.";
  throw new Fault("model-unreachable", `${variable.toUpperCase()} is not an HTTP or HTTPS proxy.`, remedy);
}

function isExempt(url: URL, list: string): boolean {
  const ownPort = url.port || (url.protocol === "https:" ? "443" : "80");
  return list.split(/[,\s]+/).some((entry) => {
    const [, host, port = ownPort] = /^\*?\.?(.+?)(?::(\d+))?$/.exec(entry.toLowerCase()) ?? [];
    return host === "*" || (port === ownPort && `.${url.hostname}`.endsWith(`.${host}`));
  });
}

/** Until its tunnel stands, a request has no socket that ending it would close. So each gives a signal for that. */
export class ProxyAgent extends HttpsProxyAgent<string> {
  readonly signals = new WeakMap<ClientRequest, AbortSignal>();

  override async connect(request: ClientRequest, options: Parameters<HttpsProxyAgent<string>["connect"]>[1]) {
    Object.assign(this.connectOpts, { signal: this.signals.get(request) });
    let status = 0;
    request.once("proxyConnect", ({ statusCode }) => (status = statusCode));
    const socket = await super.connect(request, options);
    if (status === 200) return socket;
    socket.destroy();
    const said = `The proxy ${this.proxy.host} answered ${status} when asked for ${options.host}.`;
    const remedy =
      status === 407
        ? "Give its user and password, as in HTTPS_PROXY=http://user:password@host:port."
        : "Have the proxy allow that host, or name it in NO_PROXY.";
    throw new Fault("model-unreachable", said, remedy, { retryable: status >= 500 || status === 429 });
  }
}
