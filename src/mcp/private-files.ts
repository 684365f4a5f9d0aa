import { hash, randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

/** A JSON value under the home that only the user can read. Other processes share it, so it is never cached. */
export class PrivateFile<T> {
  readonly #path: string;

  constructor(home: string, kind: "logins" | "tools", key: unknown) {
    this.#path = join(home, "mcp", kind, `${hash("sha256", JSON.stringify(key)).slice(0, 32)}.json`);
  }

  /** A damaged file counts as missing, since all that it held can be fetched again. */
  read(): T | undefined {
    try {
      return JSON.parse(readFileSync(this.#path, "utf8")) ?? undefined;
    } catch {
      return undefined;
    }
  }

  write(value: T): void {
    mkdirSync(dirname(this.#path), { recursive: true, mode: 0o700 });
    const draft = `${this.#path}.${randomUUID()}`;
    writeFileSync(draft, JSON.stringify(value), { mode: 0o600, flush: true });
    renameSync(draft, this.#path);
  }

  remove(): void {
    rmSync(this.#path, { force: true });
  }
}
