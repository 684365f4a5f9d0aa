import type { Command } from "commander";
import { type LaunchFlags, withLaunchFlags, withStoreFlags } from "../flags.ts";
import { standardOutput } from "../output.ts";
import { speak } from "../standard-io.ts";

export default (command: Command) =>
  withLaunchFlags(withStoreFlags(command))
    .description("Be an editor's agent, by the Agent Client Protocol on standard I/O")
    .action((flags: LaunchFlags) =>
      speak(flags, async (host) => {
        const { serveAcp } = await import("../../server/acp/agent.ts");
        await serveAcp(host, process.stdin, standardOutput);
      }),
    );
