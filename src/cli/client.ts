// Connects a command to the daemon, or falls back to a host in this process.

import { codeOf, messageOf } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import type { HostClient } from "../daemon/api.ts";
import { DaemonClient, UNAVAILABLE } from "../daemon/client.ts";
import { commandLine } from "./command-line.ts";
import type { StoreFlags } from "./flags.ts";
import { storeFlag } from "./next-commands.ts";
import { warn } from "./output.ts";
import { storeLocation } from "./with-store.ts";

export interface Client {
  host: HostClient;
  /** Without it, sessions run in this process, and pause when it ends. */
  daemon?: DaemonClient;
  /** Disconnects without waiting for running calls. */
  close(): Promise<void>;
}

/** The daemon runs only the user's own sessions. */
export const isOwnTenant = ({ tenant = DEFAULT_TENANT }: StoreFlags) => tenant === DEFAULT_TENANT;

/** Connects to the daemon, starting it if needed. Returns undefined if it is turned off or cannot start. */
export async function daemonFor(flags: StoreFlags, onUnavailable: (cause: string) => void = warn) {
  if (process.env.PERDURE_DAEMON === "off" || !isOwnTenant(flags)) return undefined;
  return DaemonClient.connect(storeLocation(flags)).catch((error) => {
    if (codeOf(error) !== UNAVAILABLE) throw error;
    return void onUnavailable(messageOf(error));
  });
}

/** Calls `use` with the daemon's host, or else with one in this process. */
export async function withClient<T>(
  flags: StoreFlags,
  use: (client: Client) => Promise<T>,
  onUnavailable = warn,
): Promise<T> {
  const daemon = await daemonFor(flags, (cause) =>
    onUnavailable(`${cause} Sessions run in this process, and pause when it ends.`),
  );
  if (daemon) return use({ host: daemon.host, daemon, close: () => daemon.close() }).finally(() => daemon.close());
  const { withHost } = await import("./sessions.ts");
  return withHost(flags, (host) => use({ host, close: () => host.runtime.close({ grace: 0 }) }), {
    runs: true,
    keepSandbox: true,
  });
}

export function scheduleAdvice(flags: StoreFlags, hasDaemon: boolean): string {
  if (!hasDaemon) return `It fires while this runs:\n  ${commandLine(["schedule", "run"], storeFlag(flags))}`;
  return `The daemon fires it. For that to outlast a reboot, run:\n  ${commandLine(["daemon", "install"], storeFlag(flags))}`;
}
