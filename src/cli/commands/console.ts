import type { Command } from "commander";
import { messageOf } from "../../core/errors.ts";
import type { DaemonClient } from "../../daemon/client.ts";
import { Launcher } from "../../host/launcher.ts";
import { daemonFor } from "../client.ts";
import { type LaunchFlags, withLaunchFlags, withStoreFlags } from "../flags.ts";
import { serveHere, showConsole } from "../local-console.ts";
import { warn } from "../output.ts";
import { storeLocation } from "../with-store.ts";

export default (command: Command) =>
  withLaunchFlags(withStoreFlags(command))
    .description("Open the web console on your sessions")
    .option("--no-open", "only print the link")
    .option("--no-run", "read-only: answers and messages wait for another process")
    .action(async (flags: LaunchFlags & { open: boolean; run: boolean }) => {
      // A module of the user's is never loaded into the daemon.
      const daemon = flags.run && !flags.agent ? await daemonFor(flags) : undefined;
      if (daemon) return showConsole(flags, (token, signal) => serveInDaemon(daemon, flags, token, signal));
      const store = storeLocation(flags);
      // A user's module expects to be in its workspace.
      if (flags.cwd) process.chdir(flags.cwd);
      await showConsole(
        flags,
        serveHere({
          store,
          source: new Launcher({ store, defaults: flags }),
          concurrency: flags.run ? undefined : 0,
          onError: (error, session) => warn(`${session ? `${session.name}: ` : ""}${messageOf(error)}`),
        }),
      );
    });

/** A replacement daemon serves on the same port, so that open pages keep working. */
async function* serveInDaemon(daemon: DaemonClient, flags: LaunchFlags, token: string, signal: AbortSignal) {
  const options = { flags: { ...flags, cwd: flags.cwd ?? process.cwd() }, token, signal, port: 0 };
  for await (const url of daemon.subscribe<string>("console", options)) {
    if (!options.port) yield url;
    options.port = Number(new URL(url).port);
  }
}
