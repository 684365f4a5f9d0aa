import type { ClientRequest } from "node:http";
import { HttpsProxyAgent } from "https-proxy-agent";
import { messageOf } from "../core/errors.ts";
import { proxyFor as configuredProxy } from "../settings/proxy.ts";
import { RequestError } from "./errors.ts";
import type { Environment } from "./providers.ts";

export function proxyFor(url: URL, env: Environment): URL | undefined {
  try {
    return configuredProxy(url, env);
  } catch (error) {
    const remedy = "Give it as http://host:port, or name the model's host in NO_PROXY.";
    throw new RequestError("model-unreachable", `${messageOf(error)}.`, remedy);
  }
}

/** Until its tunnel is open, a request has no socket that ending it would close. So each gives a signal for that. */
export class ProxyAgent extends HttpsProxyAgent<string> {
  readonly signals = new WeakMap<ClientRequest, AbortSignal>();

  override async connect(request: ClientRequest, options: Parameters<HttpsProxyAgent<string>["connect"]>[1]) {
    Object.assign(this.connectOpts, { signal: this.signals.get(request) });
    let status = 0;
    request.once("proxyConnect", ({ statusCode }) => (status = statusCode));
    const socket = await super.connect(request, options);
    if (status === 200) return socket;
    socket.destroy();
    const text = `The proxy ${this.proxy.host} answered ${status} when asked for ${options.host}.`;
    const remedy =
      status === 407
        ? "Give its user and password, as in HTTPS_PROXY=http://user:password@host:port."
        : "Have the proxy allow that host, or name it in NO_PROXY.";
    throw new RequestError("model-unreachable", text, remedy, { retryable: status >= 500 || status === 429 });
  }
}
