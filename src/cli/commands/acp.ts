import type { Command } from "commander";
import { type LaunchFlags, withLaunchFlags, withStoreFlags } from "../flags.ts";
import { standardOutput } from "../output.ts";
import { serveStdio } from "../standard-io.ts";

export default (command: Command) =>
  withLaunchFlags(withStoreFlags(command))
    .description("Serve an editor over the Agent Client Protocol on standard I/O")
    .action((flags: LaunchFlags) =>
      serveStdio(flags, async (host) => {
        const { serveAcp } = await import("../../server/acp/agent.ts");
        await serveAcp(host, process.stdin, standardOutput);
      }),
    );
