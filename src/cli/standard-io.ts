import { Console } from "node:console";
import { once } from "node:events";
import type { Access } from "../server/turns/access.ts";
import type { LaunchFlags } from "./flags.ts";
import { outputClosed } from "./output.ts";
import { withRuntime } from "./sessions.ts";
import { exitCodeAt, stopSignal } from "./signals.ts";

/** Speaks a protocol until its client leaves or a signal comes. Unfinished turns wait for the next client. */
export function speak(flags: LaunchFlags, protocol: (access: Access) => Promise<unknown>): Promise<void> {
  // Standard output is the protocol's, whatever a user's module logs.
  globalThis.console = new Console(process.stderr);
  Object.defineProperty(process, "stdout", { value: process.stderr });
  const stopped = stopSignal(["SIGINT", "SIGTERM", "SIGHUP"]).then((signal) => {
    process.exitCode = exitCodeAt(signal);
  });
  return withRuntime(flags, async (runtime, store) => {
    if (flags.cwd) process.chdir(flags.cwd);
    const { LocalAccess } = await import("./local-access.ts");
    await Promise.race([protocol(new LocalAccess(runtime, flags, { store })), once(outputClosed, "abort"), stopped]);
    await runtime.close({ grace: "1s" });
  });
}
