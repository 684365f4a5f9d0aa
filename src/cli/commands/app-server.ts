import type { Command } from "commander";
import { perdureHome } from "../../settings/home.ts";
import { type LaunchFlags, withLaunchFlags, withStoreFlags } from "../flags.ts";
import { printJson } from "../output.ts";
import { serveStdio } from "../standard-io.ts";

export default (command: Command) =>
  withLaunchFlags(withStoreFlags(command))
    .description("Serve threads, turns and items as JSON-RPC on standard I/O")
    .action((flags: LaunchFlags) =>
      serveStdio(flags, async (host) => {
        const { serveLines } = await import("../../server/rpc/lines.ts");
        await serveLines(host, process.stdin, printJson, perdureHome());
      }),
    );
