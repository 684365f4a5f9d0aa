import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { ServerOptions } from "../server/server.ts";
import { perdureHome } from "../settings/home.ts";
import { openBrowser } from "./browser.ts";
import { inform, print, printJson } from "./output.ts";
import { stopSignal } from "./signals.ts";

/** Returns the console's URL, and serves it until `signal` aborts. */
type Serve = (token: string, signal: AbortSignal) => AsyncIterable<string>;

/** Shows the console on a free port of this machine, with a token of its own, until it is told to stop. */
export async function showConsole(flags: { open?: boolean; json?: boolean }, serve: Serve): Promise<void> {
  const token = randomBytes(32).toString("base64url");
  const stopped = new AbortController();
  void stopSignal().then(() => stopped.abort());
  for await (const url of serve(token, stopped.signal)) {
    const link = `${url}/#token=${token}`;
    await (flags.json ? printJson({ type: "listening", url, token }) : print(`Console: ${link}`));
    inform("Press Ctrl+C to close it.");
    if (flags.open) openPrivately(link);
  }
}

export const serveHere = (options: ServerOptions): Serve =>
  async function* (token, signal) {
    const server = await (await import("../server/server.ts")).createServer({ ...options, token });
    try {
      yield await server.listen();
      if (!signal.aborted) await once(signal, "abort");
    } finally {
      await server.close();
    }
  };

/** Other users can read a program's arguments, so the browser gets a private file that redirects to the link. */
function openPrivately(link: string): void {
  const file = join(perdureHome(), `console-${process.pid}.html`);
  mkdirSync(perdureHome(), { recursive: true, mode: 0o700 });
  writeFileSync(file, `<meta http-equiv="refresh" content="0;url=${link}">`, { mode: 0o600 });
  process.on("exit", () => rmSync(file, { force: true }));
  openBrowser(pathToFileURL(file).href);
}
