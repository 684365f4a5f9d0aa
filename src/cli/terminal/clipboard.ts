// The system's clipboard, through the programs that each desktop has for it.

import { execFile, spawn } from "node:child_process";
import { promisify } from "node:util";
import type { ImagePart } from "../../core/content.ts";
import { PerdureError } from "../../core/errors.ts";
import { imageOf } from "../prompt.ts";
import type { Screen } from "./screen.ts";

type Command = [program: string, ...args: string[]];

const DESKTOPS = {
  mac: { copy: ["pbcopy"], image: ["osascript", "-e", "the clipboard as «class PNGf»"] },
  wayland: { copy: ["wl-copy"], image: ["wl-paste", "--no-newline", "--type", "image/png"] },
  x11: {
    copy: ["xclip", "-selection", "clipboard"],
    image: ["xclip", "-selection", "clipboard", "-target", "image/png", "-out"],
  },
} satisfies Record<string, Record<string, Command>>;

const desktop = DESKTOPS[process.platform === "darwin" ? "mac" : process.env.WAYLAND_DISPLAY ? "wayland" : "x11"];

/** Copies with OSC 52, which works over SSH, and with the desktop's program. Returns whether the latter worked. */
export function copyText(text: string, screen: Screen): Promise<boolean> {
  screen.tui.terminal.write(`\x1b]52;c;${Buffer.from(text).toString("base64")}\x07`);
  const [program, ...args] = desktop.copy;
  return new Promise((resolve) => {
    const child = spawn(program, args, { stdio: ["pipe", "ignore", "ignore"], detached: true });
    child.on("error", () => resolve(false)).on("exit", (code) => resolve(code === 0));
    child.stdin.on("error", () => {}).end(text);
  });
}

export async function pastedImage(): Promise<ImagePart> {
  const [program, ...args] = desktop.image;
  try {
    const { stdout } = await promisify(execFile)(program, args, {
      encoding: "buffer",
      maxBuffer: 64 << 20,
      timeout: 5000,
    });
    const hex = /^«data PNGf([\dA-F]+)/.exec(program === "osascript" ? stdout.toString() : "")?.[1];
    return await imageOf(hex ? Buffer.from(hex, "hex") : stdout, "The clipboard");
  } catch (error) {
    const isMissing = (error as NodeJS.ErrnoException).code === "ENOENT";
    const cause = isMissing
      ? `Pasting an image needs ${program}. Install it`
      : "The clipboard holds no image. Copy one";
    throw new PerdureError("invalid-image", `${cause}, or drop the image file here.`);
  }
}
