import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

/** The machine's own Chromium, so that nothing is downloaded: the first of these programs that it has. */
export function launchChromium(programs = ["chromium"]) {
  const find = programs.map((program) => `command -v ${program}`).join(" || ");
  return chromium.launch({ executablePath: execFileSync("sh", ["-c", find], { encoding: "utf8" }).trim() });
}
