import { constants, type Stats } from "node:fs";
import { access, mkdir, open, stat } from "node:fs/promises";
import { dirname, isAbsolute, join } from "node:path";
import { messageOf, PerdureError } from "../../core/errors.ts";
import { areaOf, type FileRules, matcher, realPath } from "../protocol/file-rules.ts";
import type { FileInfo } from "../sandbox.ts";
import { type Replacement, replaceFile } from "./replace-file.ts";

const errnoOf = (error: unknown) => (error as NodeJS.ErrnoException).code;

/** The file tools' reads and writes, checked against the rules by real path. */
export class Files {
  readonly #workspace: string;
  readonly #areas: FileRules["areas"];
  readonly #denyRead: ((path: string) => boolean)[];
  readonly #denyWrite: ((path: string) => boolean)[];

  constructor(workspace: string, rules: FileRules) {
    this.#workspace = workspace;
    this.#areas = rules.areas;
    this.#denyRead = rules.denyRead.map(matcher);
    this.#denyWrite = rules.denyWrite.map(matcher);
  }

  stat(path: string): Promise<FileInfo> {
    return this.#at(path, async (real) => {
      const stats = await statIfPresent(real);
      return { realPath: real, kind: kindOf(stats), size: stats?.size ?? 0, modified: stats?.mtimeMs ?? 0 };
    });
  }

  read(path: string, offset: number, length: number): Promise<{ data: string; size: number }> {
    return this.#at(path, async (real) => {
      // Merely opening a device can have an effect, and opening a pipe can wait for ever.
      expectFile(path, await stat(real));
      const file = await open(real, constants.O_RDONLY | constants.O_NONBLOCK);
      try {
        const { size } = await file.stat();
        // Files under /proc claim to be empty.
        const buffer = Buffer.allocUnsafe(Math.min(length, size === 0 ? 1024 * 1024 : Math.max(size - offset, 0)));
        let filled = 0;
        while (filled < buffer.length) {
          const { bytesRead } = await file.read(buffer, filled, buffer.length - filled, offset + filled);
          if (bytesRead === 0) break;
          filled += bytesRead;
        }
        return { data: buffer.toString("base64", 0, filled), size: size || (filled && offset + filled) };
      } finally {
        await file.close();
      }
    });
  }

  write({ path, ...replacement }: Omit<Replacement, "old">): Promise<void> {
    return this.#at(path, async (real) => {
      if (areaOf(this.#areas, real)?.access !== "write" || this.#denyWrite.some((matches) => matches(real))) {
        throw denied(path, "changed");
      }
      const old = await statIfPresent(real);
      if (old) {
        expectFile(path, old);
        // A rename would replace a file that its owner made read-only.
        await access(real, constants.W_OK);
      }
      await mkdir(dirname(real), { recursive: true });
      await replaceFile({ ...replacement, path: real, old });
    });
  }

  async #at<T>(path: string, act: (real: string) => Promise<T>): Promise<T> {
    try {
      // Not `resolve`, which would drop `link/..` without following the link.
      const given = isAbsolute(path) ? path : `${this.#workspace}/${path}`;
      const real = realPath(given);
      const hidden = this.#denyRead.some((matches) => matches(real) || matches(join(given)));
      if (hidden || areaOf(this.#areas, real)?.access === "hidden") throw denied(path, "seen");
      return await act(real);
    } catch (error) {
      if (error instanceof PerdureError) throw error;
      if (errnoOf(error) === "ENOENT") throw new PerdureError("file-not-found", `${path} does not exist.`);
      if (errnoOf(error) === "EROFS" || errnoOf(error) === "EBUSY") throw denied(path, "changed");
      throw new PerdureError("file-error", `Cannot use ${path}: ${messageOf(error)}.`);
    }
  }
}

function statIfPresent(path: string): Promise<Stats | undefined> {
  return stat(path).catch((error) => {
    if (errnoOf(error) !== "ENOENT" && errnoOf(error) !== "ENOTDIR") throw error;
    return undefined;
  });
}

function kindOf(stats: Stats | undefined): FileInfo["kind"] {
  if (!stats) return "missing";
  if (stats.isFile()) return "file";
  return stats.isDirectory() ? "directory" : "other";
}

function expectFile(path: string, stats: Stats): void {
  if (stats.isFile()) return;
  const kind = stats.isDirectory() ? "a directory" : "a pipe, a socket or a device";
  throw new PerdureError("not-a-file", `${path} is ${kind}, not a regular file.`);
}

function denied(path: string, verb: "seen" | "changed"): PerdureError {
  const cause = verb === "seen" ? "is outside the workspace, or hidden" : "is outside the workspace, or read-only";
  const remedy = "Work elsewhere, or ask the user, who can widen the workspace with --add-dir.";
  return new PerdureError("sandbox-denied", `${path} cannot be ${verb} from the sandbox: it ${cause}. ${remedy}`);
}
