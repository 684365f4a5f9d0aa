import { randomUUID } from "node:crypto";
import { messageOf, PerdureError } from "../../core/errors.ts";
import { splitAtFiles } from "../file-blobs.ts";
import { blobAddress, isBlob } from "../rows.ts";
import type { StoredEvent } from "../store.ts";
import type { Database } from "./database.ts";

/** Somewhere other than the database to keep large content. A name is written once, and never used again. */
export interface ObjectStorage {
  /** Resolves once the object is durable. */
  put(tenant: string, name: string, content: string): Promise<void>;
  get(tenant: string, name: string): Promise<string>;
  /** Succeeds if there is no such object. */
  delete(tenant: string, name: string): Promise<void>;
}

/** An event ready to insert. Large content has an `address`, and may be in an `object`. `around` is the text around a file. */
export type OutgoingEvent = StoredEvent & { address?: string; object?: string; around?: string };

export interface Upload {
  tenant: string;
  address: string;
  object: string;
}

/** Moves large content to object storage and back. With no such storage, it stays in the table of blobs. */
export class Blobs {
  readonly #database: Database;
  readonly #objects: ObjectStorage | undefined;

  constructor(database: Database, objects: ObjectStorage | undefined) {
    this.#database = database;
    this.#objects = objects;
  }

  /** Each upload has a name of its own, so that erasing equal content at the same moment cannot delete it. */
  async prepare(tenant: string, events: StoredEvent[], uploads: Upload[]): Promise<OutgoingEvent[]> {
    const prepared: OutgoingEvent[] = [];
    for (const event of events) {
      const { blob: content = "", around } = isBlob(event.content) ? splitAtFiles(event.content) : {};
      const address = blobAddress(content);
      if (!address) prepared.push(event);
      else if (!this.#objects) prepared.push({ ...event, content, address, around });
      else {
        const object = `${address}-${randomUUID()}`;
        await this.#use((objects) => objects.put(tenant, object, content));
        uploads.push({ tenant, address, object });
        prepared.push({ ...event, content: undefined, address, object, around });
      }
    }
    return prepared;
  }

  fetch(tenant: string, object: string): Promise<string> {
    return this.#use((objects) => objects.get(tenant, object));
  }

  /** Once a write's outcome is known, deletes its unused uploads: it was rejected, or the tenant already had the content. */
  async settle(uploads: Upload[]): Promise<void> {
    const sql = "SELECT FROM perdure.blobs WHERE tenant = $1 AND address = decode($2, 'hex') AND object = $3";
    for (const { tenant, address, object } of uploads) {
      const named = await this.#database.read(sql, tenant, address, object);
      if (named.length === 0) await this.#database.read(DISCARD, object, tenant);
    }
    if (uploads.length > 0) await this.sweep();
  }

  /** Deletes the objects that were discarded, by this process or by one that died before it could. */
  async sweep(): Promise<void> {
    if (!this.#objects) return;
    for (const { tenant, object } of await this.#database.read<Upload>("SELECT * FROM perdure.discarded")) {
      await this.#use((objects) => objects.delete(tenant, object));
      await this.#database.read("DELETE FROM perdure.discarded WHERE object = $1", object);
    }
  }

  async #use<T>(work: (objects: ObjectStorage) => Promise<T>): Promise<T> {
    try {
      if (!this.#objects) throw new Error("none is set up in this process");
      return await work(this.#objects);
    } catch (cause) {
      const message = `Cannot use the object storage that holds large content: ${messageOf(cause)}. Check its settings.`;
      throw new PerdureError("store-objects", message, { cause });
    }
  }
}

const DISCARD = "INSERT INTO perdure.discarded VALUES ($1, $2) ON CONFLICT DO NOTHING";
