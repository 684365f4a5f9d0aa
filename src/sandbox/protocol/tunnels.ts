import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import type { Handlers, Peer } from "./peer.ts";

export interface TunnelMethods {
  openTunnel(params: { id: string; port: number }): void;
  /** Answers once the data is written, which gives backpressure. */
  writeTunnel(params: { id: string; data: string }): void;
  endTunnel(params: { id: string }): void;
  closeTunnel(params: { id: string }): void;
}

type TunnelPeer = Pick<Peer<TunnelMethods, TunnelMethods>, "request" | "notify">;

const MAX_TUNNELS = 1024;

/** Carries connections over the supervisor's own pipes, so that no tier needs a network or a shared socket. */
export class Tunnels {
  readonly #sockets = new Map<string, Socket>();
  readonly #servers = new Set<Server>();
  readonly #peer: () => TunnelPeer;
  readonly handlers: Handlers<TunnelMethods>;

  /** `dial` makes this side's end of a tunnel that the other side opens. */
  constructor(peer: () => TunnelPeer, dial: (port: number) => Socket) {
    this.#peer = peer;
    this.handlers = {
      openTunnel: async ({ id, port }) => {
        if (this.#sockets.has(id) || this.#sockets.size >= MAX_TUNNELS) throw new Error("Too many connections.");
        const socket = this.#track(id, dial(port));
        await once(socket, "connect");
        this.#pump(id, socket);
      },
      writeTunnel: ({ id, data }) =>
        new Promise<void>((resolve) => {
          const socket = this.#sockets.get(id);
          // An honest sender waits for each answer, so little is ever queued.
          if (socket && socket.writableLength > 1024 * 1024) socket.destroy();
          if (socket) socket.write(Buffer.from(String(data), "base64"), () => resolve());
          else resolve();
        }),
      endTunnel: ({ id }) => void this.#sockets.get(id)?.end(),
      closeTunnel: ({ id }) => void this.#sockets.get(id)?.destroySoon(),
    };
  }

  /** Joins a connection made on this side to `port` on the other. */
  carry(socket: Socket, port: number): void {
    const id = randomUUID();
    this.#track(id, socket);
    this.#peer()
      .request("openTunnel", { id, port })
      .then(
        () => this.#pump(id, socket),
        () => socket.destroy(),
      );
  }

  /** Carries every connection to a new loopback port, which it gives. */
  async listen(port: number): Promise<number> {
    const server = await listenOnLoopback(port, (socket) => this.carry(socket, 0));
    this.#servers.add(server);
    return portOf(server);
  }

  close(): void {
    for (const server of this.#servers) server.close();
    for (const socket of this.#sockets.values()) socket.destroy();
  }

  #track(id: string, socket: Socket): Socket {
    this.#sockets.set(id, socket);
    socket.on("error", () => socket.destroy());
    return socket.on("close", () => {
      this.#sockets.delete(id);
      this.#peer().notify("closeTunnel", { id });
    });
  }

  #pump(id: string, socket: Socket): void {
    socket.on("data", (data) => {
      socket.pause();
      this.#peer()
        .request("writeTunnel", { id, data: data.toString("base64") })
        .then(
          () => socket.resume(),
          () => socket.destroy(),
        );
    });
    if (socket.readableEnded) this.#peer().notify("endTunnel", { id });
    else socket.on("end", () => this.#peer().notify("endTunnel", { id }));
  }
}

/** The ports that this process forwards into a sandbox. */
export const forwardedPorts = new Set<number>();

export async function listenOnLoopback(port: number, onConnection: (socket: Socket) => void): Promise<Server> {
  const server = createServer({ allowHalfOpen: true, noDelay: true }, onConnection);
  await once(server.listen(port, "127.0.0.1"), "listening");
  const own = portOf(server);
  forwardedPorts.add(own);
  return server.on("close", () => forwardedPorts.delete(own)).unref();
}

export const portOf = (server: Server) => (server.address() as AddressInfo).port;
