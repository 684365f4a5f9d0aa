import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../core/errors.ts";
import { perdureHome } from "../settings/home.ts";
import type { DeleteOptions } from "./deletion/delete.ts";
import type { Services } from "./services.ts";

const HOUR = 3_600_000;

/** Where deletion looks for a session's files: `PERDURE_HOME`, and a server's folder of workspaces. */
export interface DataFolders {
  home?: string;
  workspaces?: string;
}

export function deleteOptions(
  { resources }: Services,
  { home = perdureHome(), workspaces }: DataFolders,
): DeleteOptions {
  return { home, workspaces, stop: ({ id }) => resources.release(id, true), ifRunning: "interrupt" };
}

/** Deletes sessions past a given age, at start and then each hour. */
export class Retention {
  readonly #services: Services;
  readonly #age: number;
  readonly #stopped = new AbortController();
  #sweeping?: Promise<void>;

  constructor(services: Services, age: number) {
    this.#services = services;
    this.#age = age;
  }

  start(folders: DataFolders, onError = (error: unknown) => process.emitWarning(messageOf(error))): void {
    this.#sweeping ??= this.#sweep(deleteOptions(this.#services, folders), onError);
  }

  async stop(): Promise<void> {
    this.#stopped.abort();
    await this.#sweeping;
  }

  async #sweep(options: DeleteOptions, onError: (error: unknown) => void): Promise<void> {
    const { signal } = this.#stopped;
    while (!signal.aborted) {
      await import("./deletion/retention.ts")
        .then(({ deleteExpired }) => deleteExpired(this.#services, this.#age, options, signal))
        .catch(onError);
      await sleep(Math.min(this.#age, HOUR), undefined, { signal, ref: false }).catch(() => {});
    }
  }
}
