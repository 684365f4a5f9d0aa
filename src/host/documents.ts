import type { Documents } from "../store/store.ts";

/** Holds the server's own documents. No caller can be this tenant, since a tenant's name has no `$`. */
const SERVER = "$server";

interface QueuedUpdate<T> {
  change(value: T | undefined): T | undefined;
  resolve(value: T | undefined): void;
  reject(error: unknown): void;
}

/** JSON values under one prefix in the store's documents, so that every process on the store shares them. */
export class JsonDocuments<T> {
  readonly #documents: Documents;
  readonly #prefix: string;
  /** By key, while it is being written: the updates that wait for the next write. */
  readonly #waiting = new Map<string, QueuedUpdate<T>[]>();

  constructor(documents: Documents, kind: string) {
    this.#documents = documents;
    this.#prefix = `${kind}/`;
  }

  async get(key: string): Promise<T | undefined> {
    const stored = await this.#documents.get(SERVER, this.#prefix + key);
    return stored === undefined ? undefined : JSON.parse(stored);
  }

  async entries(): Promise<[string, T][]> {
    const stored = await this.#documents.list(SERVER, this.#prefix);
    return stored.map(({ key, value }) => [key.slice(this.#prefix.length), JSON.parse(value)]);
  }

  /** Replaces the value if it is still `expected`, and says whether it did. `undefined` stands for no value. */
  swap(key: string, expected: T | undefined, value: T | undefined): Promise<boolean> {
    return this.#documents.swap(SERVER, this.#prefix + key, JSON.stringify(expected), JSON.stringify(value));
  }

  /**
   * Updates the value atomically and returns the new one. `change` may be called more than once. Updates that arrive
   * during a write are batched into the next, so a tenant's sessions do not race for one document.
   */
  update<Next extends T | undefined>(key: string, change: (value: T | undefined) => Next): Promise<Next> {
    return new Promise((resolve, reject) => {
      const update = { change, resolve, reject } as QueuedUpdate<T>;
      if (!this.#waiting.get(key)?.push(update)) void this.#drain(key, [update]);
    });
  }

  async #drain(key: string, waiting: QueuedUpdate<T>[]): Promise<void> {
    this.#waiting.set(key, waiting);
    while (waiting.length) {
      const batch = waiting.splice(0);
      await this.#write(key, batch).catch((error) => {
        for (const { reject } of batch) reject(error);
      });
    }
    this.#waiting.delete(key);
  }

  async #write(key: string, batch: QueuedUpdate<T>[]): Promise<void> {
    for (;;) {
      const before = await this.get(key);
      const values: (T | undefined)[] = [];
      for (const { change } of batch) values.push(change(values.length ? values.at(-1) : before));
      const after = values.at(-1);
      if (JSON.stringify(before) !== JSON.stringify(after) && !(await this.swap(key, before, after))) continue;
      for (const [at, { resolve }] of batch.entries()) resolve(values[at]);
      return;
    }
  }
}
