import type { Documents } from "../store/store.ts";

/** Holds the server's own documents. No caller can be this tenant, since a tenant's name has no `$`. */
const SERVER = "$server";

/** JSON values under one prefix in the store's documents, so that every process on the store shares them. */
export class Shelf<T> {
  readonly #documents: Documents;
  readonly #prefix: string;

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

  /** Changes the value atomically, so `change` may be called more than once. */
  async update(key: string, change: (value: T | undefined) => T | undefined): Promise<void> {
    for (;;) {
      const before = await this.get(key);
      const after = change(before);
      if (JSON.stringify(before) === JSON.stringify(after) || (await this.swap(key, before, after))) return;
    }
  }
}
