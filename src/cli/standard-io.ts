import { Console } from "node:console";
import { once } from "node:events";
import { constants } from "node:os";
import type { Access } from "../server/turns/access.ts";
import type { LaunchFlags } from "./flags.ts";
import { outputClosed } from "./output.ts";
import { withRuntime } from "./sessions.ts";

/** Speaks a protocol until its client leaves or a signal comes. Unfinished turns wait for the next client. */
export function speak(flags: LaunchFlags, protocol: (access: Access) => Promise<unknown>): Promise<void> {
  // Standard output is the protocol's, whatever a user's module logs.
  globalThis.console = new Console(process.stderr);
  Object.defineProperty(process, "stdout", { value: process.stderr });
  const signals = (["SIGINT", "SIGTERM", "SIGHUP"] as const).map(async (signal) => {
    await once(process, signal);
    process.exitCode = 128 + constants.signals[signal];
  });
  return withRuntime(flags, async (runtime, store) => {
    if (flags.cwd) process.chdir(flags.cwd);
    const { LocalAccess } = await import("./local-access.ts");
    await Promise.race([protocol(new LocalAccess(runtime, flags, { store })), once(outputClosed, "abort"), ...signals]);
    await runtime.close({ grace: "1s" });
  });
}
