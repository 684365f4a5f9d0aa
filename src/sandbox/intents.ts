import { closeSync, existsSync, fsync, mkdirSync, openSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";

export type Side = "inside" | "outside";

/**
 * Which commands may have started, and whether inside or outside the sandbox. This is the owner's own record, out of the commands'
 * reach: one that deletes its receipt cannot get itself run again, or pass for one that ran on the other side.
 */
export class Intents {
  readonly #folder: string;

  constructor(directory: string) {
    this.#folder = join(directory, "begun");
  }

  /** It is on disk when this returns, since no record means "never began", after a power cut too. */
  async record(name: string, side: Side): Promise<void> {
    // Only the sync waits for the disk. The other calls take less time than a trip to the thread pool.
    mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
    writeFileSync(join(this.#folder, `${name}.${side}`), "");
    const folder = openSync(this.#folder, "r");
    await promisify(fsync)(folder).finally(() => closeSync(folder));
  }

  sideOf(name: string): Side | undefined {
    return (["outside", "inside"] as const).find((side) => existsSync(join(this.#folder, `${name}.${side}`)));
  }
}
