// Clients skip the proxy for localhost. So a port of the user's machine gets a listener inside, which leads to the proxy.

import { request } from "node:http";
import { createServer, type Server, type Socket } from "node:net";
import type { HostPort } from "../sandbox.ts";

export class HostPorts {
  readonly #proxyPort: number;
  readonly #servers = new Map<string, { port: number; servers: Server[] }>();

  constructor(proxyPort: number) {
    this.#proxyPort = proxyPort;
  }

  /** The ports on which the supervisor itself listens. */
  get taken(): number[] {
    return [this.#proxyPort, ...[...this.#servers.values()].map(({ port }) => port)];
  }

  /** Listens for these and no others. A port that a job has keeps leading to the job. */
  async set(wanted: readonly HostPort[]): Promise<void> {
    for (const [authority, { servers }] of this.#servers) {
      if (wanted.some((one) => one.authority === authority)) continue;
      for (const server of servers) server.close();
      this.#servers.delete(authority);
    }
    for (const { port, authority } of wanted) {
      if (this.taken.includes(port)) continue;
      const servers = await Promise.all(["127.0.0.1", "::1"].map((host) => this.#listen(host, port, authority)));
      const listening = servers.filter((server) => server instanceof Object);
      if (servers.includes("EADDRINUSE")) for (const server of listening) server.close();
      else this.#servers.set(authority, { port, servers: listening });
    }
  }

  /** Gives the error's code if it cannot. */
  #listen(host: string, port: number, authority: string): Promise<Server | string> {
    const server = createServer({ allowHalfOpen: true, noDelay: true }, (client) => this.#carry(client, authority));
    return new Promise((resolve) => {
      server.on("error", ({ code }: NodeJS.ErrnoException) => resolve(String(code)));
      server.listen(port, host, () => resolve(server));
    });
  }

  #carry(client: Socket, authority: string): void {
    client.on("error", () => client.destroy());
    const tunnel = request({
      host: "127.0.0.1",
      port: this.#proxyPort,
      method: "CONNECT",
      path: authority,
      agent: false,
    });
    tunnel.on("error", () => client.destroy());
    tunnel.on("connect", ({ statusCode, statusMessage }, server, head) => {
      server.allowHalfOpen = true;
      server.on("error", () => client.destroy()).on("close", () => client.destroySoon());
      client.on("close", () => server.destroySoon());
      // Most clients speak HTTP, and can show why they were refused.
      if (statusCode === 200) client.pipe(server);
      else client.resume().write(`HTTP/1.1 ${statusCode} ${statusMessage}\r\nconnection: close\r\n\r\n`);
      client.write(head);
      server.pipe(client);
    });
    tunnel.end();
  }
}
