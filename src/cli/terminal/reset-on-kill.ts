import { spawn } from "node:child_process";

/** Shows the cursor, and turns off bracketed paste and both ways of reporting modified keys. */
const RESET = "\x1b[?25h\x1b[?2004l\x1b[<u\x1b[>4;0m";

/**
 * A killed process cannot restore its terminal, so a shell waits to do that when its pipe closes. The user's own shell
 * restores the line modes. Returns a function that stops the watcher.
 */
export function resetTerminalOnKill(): () => void {
  const script = 'read -r dismissed || printf %s "$0"';
  const watcher = spawn("/bin/sh", ["-c", script, RESET], { stdio: ["pipe", "inherit", "ignore"], detached: true });
  // If it cannot start, the only loss is the reset after a kill.
  for (const emitter of [watcher, watcher.stdin]) emitter.on("error", () => {});
  watcher.unref();
  return () => void watcher.kill();
}
