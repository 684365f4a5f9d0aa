import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

/** The machine's own Chromium, so that nothing is downloaded. */
export const launchChromium = () =>
  chromium.launch({ executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim() });
