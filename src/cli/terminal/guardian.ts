import { spawn } from "node:child_process";

/** Shows the cursor, and turns off bracketed paste and both ways of reporting modified keys. */
const RESET = "\x1b[?25h\x1b[?2004l\x1b[<u\x1b[>4;0m";

/**
 * A process that is killed outright cannot restore its terminal, so a shell waits to do that when its pipe closes.
 * The user's own shell restores the line modes. Returns how to send the guardian away.
 */
export function guardTerminal(): () => void {
  const script = 'read -r dismissed || printf %s "$0"';
  const guardian = spawn("/bin/sh", ["-c", script, RESET], { stdio: ["pipe", "inherit", "ignore"], detached: true });
  // Without it, nothing is lost but tidiness after a kill.
  for (const emitter of [guardian, guardian.stdin]) emitter.on("error", () => {});
  guardian.unref();
  return () => void guardian.kill();
}
