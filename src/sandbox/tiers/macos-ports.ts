// macOS has one loopback for the user and every sandbox, so a profile can only tell their servers apart by port.

import { execFile } from "node:child_process";
import { randomInt } from "node:crypto";
import { promisify } from "node:util";
import { listenOnLoopback } from "../protocol/tunnels.ts";

/** Every sandbox's proxy takes one of these, so that each can close those of the others, even ones that start later. */
const PROXY_PORTS = Array.from({ length: 128 }, (_, index) => 47_360 + index);

export interface LoopbackPorts {
  proxy: number;
  /** The ports that commands may not connect to. If they are not known, only the proxy's is open. */
  closed?: number[];
}

/** Chooses the proxy's port, since the profile has to name it before the supervisor can listen on it. */
export async function loopbackPorts(): Promise<LoopbackPorts> {
  const first = randomInt(PROXY_PORTS.length);
  for (const port of [...PROXY_PORTS.slice(first), ...PROXY_PORTS.slice(0, first)]) {
    const server = await listenOnLoopback(port, (socket) => socket.destroy()).catch(() => undefined);
    if (!server) continue;
    const netstat = promisify(execFile)("/usr/sbin/netstat", ["-an", "-p", "tcp"], { maxBuffer: 2 ** 26 });
    const { stdout } = await netstat.catch(() => ({ stdout: "" }));
    await new Promise((closed) => server.close(closed));
    return { proxy: port, closed: closedPorts(stdout, port) };
  }
  throw new Error(`all ${PROXY_PORTS.length} ports for sandboxes are in use, from ${PROXY_PORTS[0]} up`);
}

/** A table that lacks our own listener cannot be trusted to have the user's. */
export function closedPorts(netstat: string, own: number): number[] | undefined {
  const listening = [...netstat.matchAll(/^tcp\S*\s+\d+\s+\d+\s+\S+\.(\d+)\s.*\bLISTEN\b/gm)].map(([, port]) =>
    Number(port),
  );
  return listening.includes(own) ? [...new Set([...listening, ...PROXY_PORTS])] : undefined;
}
