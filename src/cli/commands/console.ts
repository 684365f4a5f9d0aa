import type { Command } from "commander";
import { messageOf } from "../../core/errors.ts";
import { resolver } from "../../host/launch.ts";
import { launcherFor } from "../../host/launcher.ts";
import { type LaunchFlags, withLaunchFlags, withStoreFlags } from "../flags.ts";
import { showConsole } from "../local-console.ts";
import { warn } from "../output.ts";
import { storeLocation } from "../with-store.ts";

export default (command: Command) =>
  withLaunchFlags(withStoreFlags(command))
    .description("Open the web console on your sessions, and run them as serve does")
    .option("--no-open", "only print the link")
    .option("--no-run", "only look: answers and messages wait for another process")
    .action(async (flags: LaunchFlags & { open: boolean; run: boolean }) => {
      const store = storeLocation(flags);
      // A user's module expects to be in its workspace.
      if (flags.cwd) process.chdir(flags.cwd);
      await showConsole(flags, {
        store,
        launch: launcherFor(flags, { store }),
        resolve: resolver({ store }),
        concurrency: flags.run ? undefined : 0,
        onError: (error, session) => warn(`${session ? `${session.name}: ` : ""}${messageOf(error)}`),
      });
    });
