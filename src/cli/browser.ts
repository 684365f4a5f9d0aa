import { spawn } from "node:child_process";

/** Best effort, since the address is always printed too. */
export function openBrowser(url: string): void {
  const opener = spawn(process.platform === "darwin" ? "open" : "xdg-open", [url], { stdio: "ignore", detached: true });
  opener.on("error", () => {}).unref();
}
