import { hash } from "node:crypto";
import { mkdtempSync, rmSync, statSync, symlinkSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { perdureHome } from "../settings/home.ts";

declare const VERSION: string;

/** The built command. Every bundled file that holds this line lies one folder below the package's `dist`. */
export const MAIN = fileURLToPath(new URL("../cli/main.js", import.meta.url));

/** The most bytes in a socket's path, on macOS. Linux allows four more. */
const MAX_SOCKET_PATH = 103;

/** Identifies the installation of Perdure that a process runs. */
export interface Build {
  version: string;
  main: string;
  /** When that file was written. */
  time: number;
}

export const thisBuild = (): Build => ({ version: VERSION, main: MAIN, time: statSync(MAIN).mtimeMs });

/** True for a higher version, or for a reinstall of the same version at the same path. */
export function isNewer(one: Build, other: Build): boolean {
  const order = one.version.localeCompare(other.version, "en", { numeric: true });
  return order ? order > 0 : one.main === other.main && one.time > other.time;
}

/** A store's daemon keeps its files in `PERDURE_HOME`, which only the user can open, and which no sandbox sees. */
export function addressOf(store: string) {
  const folder = join(perdureHome(), "daemon");
  const name = join(folder, hash("sha256", store).slice(0, 8));
  return { folder, socket: `${name}.sock`, lock: `${name}.lock`, log: `${name}.log` };
}

/** Calls `use` with a socket path that fits the length limit. A longer path is reached through a temporary symlink. */
export async function withShortSocketPath<T>(path: string, use: (path: string) => Promise<T>): Promise<T> {
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH) return use(path);
  const folder = mkdtempSync("/tmp/perdure-");
  try {
    symlinkSync(dirname(path), join(folder, "d"));
    return await use(join(folder, "d", basename(path)));
  } finally {
    rmSync(folder, { recursive: true });
  }
}
