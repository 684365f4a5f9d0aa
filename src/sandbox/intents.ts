import { existsSync } from "node:fs";
import { mkdir, open, writeFile } from "node:fs/promises";
import { join } from "node:path";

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
    await mkdir(this.#folder, { recursive: true, mode: 0o700 });
    await writeFile(join(this.#folder, `${name}.${side}`), "");
    const folder = await open(this.#folder, "r");
    await folder.sync().finally(() => folder.close());
  }

  sideOf(name: string): Side | undefined {
    return (["outside", "inside"] as const).find((side) => existsSync(join(this.#folder, `${name}.${side}`)));
  }
}
