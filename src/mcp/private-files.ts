import { hash } from "node:crypto";
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { orUndefined } from "../settings/paths.ts";
import { writeAtomically } from "../settings/write-atomically.ts";

/** A JSON value under the home that only the user can read. Other processes share it, so it is never cached. */
export class PrivateFile<T> {
  readonly #path: string;

  constructor(home: string, kind: "logins" | "tools", key: unknown) {
    this.#path = join(home, "mcp", kind, `${hash("sha256", JSON.stringify(key)).slice(0, 32)}.json`);
  }

  /** A damaged file counts as missing, since all that it held can be fetched again. */
  read(): T | undefined {
    return orUndefined(() => JSON.parse(readFileSync(this.#path, "utf8"))) ?? undefined;
  }

  write(value: T): void {
    mkdirSync(dirname(this.#path), { recursive: true, mode: 0o700 });
    writeAtomically(this.#path, JSON.stringify(value));
  }

  remove(): void {
    rmSync(this.#path, { force: true });
  }
}
