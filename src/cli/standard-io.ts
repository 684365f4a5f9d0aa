import { Console } from "node:console";
import { once } from "node:events";
import { OPERATOR } from "../host/caller.ts";
import type { Host } from "../host/host.ts";
import type { LaunchFlags } from "./flags.ts";
import { outputClosed, warn } from "./output.ts";
import { withHost } from "./sessions.ts";
import { exitCodeForSignal, stopSignal } from "./signals.ts";

/** Serves a protocol until the client disconnects or a signal arrives. Unfinished turns wait for the next client. */
export function serveStdio(flags: LaunchFlags, protocol: (host: Host) => Promise<unknown>): Promise<void> {
  // Standard output carries the protocol, so anything that a user's module logs goes to standard error.
  globalThis.console = new Console(process.stderr);
  Object.defineProperty(process, "stdout", { value: process.stderr });
  const stopped = stopSignal(["SIGINT", "SIGTERM", "SIGHUP"]).then((signal) => {
    process.exitCode = exitCodeForSignal(signal);
  });
  const warned = new Set<string>();
  const warnOnce = (warning: string) => warned.has(warning) || (warned.add(warning) && warn(warning));
  const serve = async (host: Host) => {
    if (flags.cwd) process.chdir(flags.cwd);
    await Promise.race([protocol(host), once(outputClosed, "abort"), stopped]);
    await host.runtime.close({ grace: "1s" });
  };
  return withHost(flags, serve, { runs: true, user: OPERATOR.user, defaults: flags, chdir: false, warn: warnOnce });
}
