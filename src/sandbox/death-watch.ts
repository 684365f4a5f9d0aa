import { spawn } from "node:child_process";
import type { Socket } from "node:net";

/**
 * Starts a shell that waits for this process to end, even by `kill -9`, and then runs a script with these arguments.
 * Gives a function that ends the wait early: the script then runs at once, unless it is `cancelled`.
 */
export function afterDeath(script: string, args: string[], output: number | "ignore" = "ignore") {
  const watcher = spawn("/bin/sh", ["-c", `read _ || ${script}`, "perdure", ...args], {
    stdio: ["pipe", output, "ignore"],
    env: {},
    cwd: "/",
    detached: true,
  });
  watcher.on("error", () => {}).unref();
  (watcher.stdin as Socket | null)?.on("error", () => {}).unref();
  return ({ cancelled = false } = {}) => void watcher.stdin?.end(cancelled ? "\n" : "");
}
