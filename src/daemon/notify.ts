import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { Environment } from "./environment.ts";

const MAX_LENGTH = 200;

/** Shows a desktop notification, and returns whether that worked. The text is only ever an argument, never a script. */
export function notifyDesktop(title: string, text: string, env: Environment = process.env): Promise<boolean> {
  const body = text.slice(0, MAX_LENGTH).replace(/[\s\p{C}]+/gu, " ");
  const script = ["on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run"];
  const [program, args] =
    process.platform === "darwin"
      ? ["osascript", [...script.flatMap((line) => ["-e", line]), "--", title, body]]
      : // Its body is read as markup.
        [
          "notify-send",
          ["--app-name=Perdure", "--", title, body.replace(/[&<>\\]/g, (mark) => `&#${mark.charCodeAt(0)};`)],
        ];
  return promisify(execFile)(program, args, { env, timeout: 5000 }).then(
    () => true,
    () => false,
  );
}
