// The sandbox has its own localhost. These decide which of its ports are forwarded to the user's machine.

import { join } from "node:path";
import { readHostPattern } from "../policy/host.ts";
import { smallText } from "../sandbox/layout/machine.ts";
import { listeningPorts } from "../sandbox/protocol/listening.ts";
import { forwardedPorts } from "../sandbox/protocol/tunnels.ts";
import type { HostPort } from "../sandbox/sandbox.ts";

const LOOPBACK = /^(localhost|127\.0\.0\.1|::1)$/;
/** Matches a local port in a URL, or in the connection errors of curl, psql and the like. */
const NAMED = /\b(localhost|127\.0\.0\.1)(?::|["')]*,? port[ =])(\d{2,5})\b/g;
const PROJECT_SETTINGS = [".npmrc", ".yarnrc.yml", ".cargo/config.toml"];

/** The entries of an allow list that are one port of this machine. */
export function loopbackPorts(entries: readonly string[]): HostPort[] {
  return entries.flatMap((entry) => {
    const { host = "", port } = readHostPattern(entry) ?? {};
    return port && LOOPBACK.test(host) ? { port, authority: `${host === "::1" ? "[::1]" : host}:${port}` } : [];
  });
}

export const localPortsIn = (text: string) => [...text.matchAll(NAMED)].map(([, host, port]) => `${host}:${port}`);

export const projectRegistries = (workspace: string) =>
  PROJECT_SETTINGS.flatMap((name) => localPortsIn(smallText(join(workspace, name)) ?? ""));

/** Whether a command starts no server, and so cannot need the port for itself. */
export const isOnlyClient = (command: string) =>
  /^\s*(curl|wget)\s/.test(command) && !/&/.test(command.replace(/'[^']*'|"[^"]*"|&&|>&/g, ""));

/**
 * The entries whose port has a server on the user's machine, so that an unused port stays free for a job. The first
 * entry for a port wins.
 */
export function servedPorts(entries: readonly string[]): HostPort[] {
  const wanted = loopbackPorts(entries).filter(({ port }) => !forwardedPorts.has(port));
  const served = wanted.length > 0 ? listeningPorts() : [];
  return wanted.filter(
    ({ port }, index) => (served?.includes(port) ?? true) && wanted.findIndex((one) => one.port === port) === index,
  );
}
