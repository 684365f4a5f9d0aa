import { stringify, unescape as unescaped } from "node:querystring";
import { messageOf, PerdureError } from "../core/errors.ts";
import type { ObjectStorage } from "./postgres/blobs.ts";
import { S3Client, S3Error } from "./s3-client.ts";
import type { Attachments } from "./store.ts";

/** In a URL, a ".." would name another object. A key that ends in a slash only marks a folder. */
const isPlainKey = (key: string) => !key.split("/").some((part) => /^\.{0,2}$/.test(part));

const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

const fromXml = (text: string) =>
  text.replace(/&(?:#(\d{1,3}|x[\da-f]{1,2})|(\w+));/gi, (whole, code, name) =>
    code ? String.fromCharCode(Number(`0${code}`)) : Object.hasOwn(ENTITIES, name) ? `${ENTITIES[name]}` : whole,
  );

const fieldsOf = (xml: string, name: string) =>
  Array.from(xml.matchAll(RegExp(`<${name}>([^<]*)<`, "g")), ([, text = ""]) => fromXml(text));

/** Keys are requested URL-encoded, since XML cannot hold every character, but not every server complies. */
function keysOf(page: string, name: string): string[] {
  const isEncoded = fieldsOf(page, "EncodingType")[0] === "url";
  return fieldsOf(page, name).map((key) => (isEncoded ? unescaped(key.replaceAll("+", " ")) : key));
}

const isTruncated = (page: string) => fieldsOf(page, "IsTruncated")[0] === "true";

/** A page of a listing of objects. */
export function readListing(page: string): { keys: string[]; next?: string } {
  return {
    keys: keysOf(page, "Key"),
    next: isTruncated(page) ? fieldsOf(page, "NextContinuationToken")[0] : undefined,
  };
}

/** The version id of an object that was written with versioning off. */
const UNVERSIONED = "null";

/** The status of the server's answer, if that is why a request failed. */
const statusOf = (error: unknown) => (Object(error).cause instanceof S3Error ? Object(error).cause.status : undefined);

/** A place in S3-compatible storage, reached by the usual `AWS_*` variables. */
export class Bucket {
  readonly #location: string;
  readonly #name: string;
  readonly #prefix: string;
  readonly #client: S3Client;

  /** `location` is `s3://bucket` or `s3://bucket/prefix`. */
  constructor(location: string, env = process.env) {
    const [, bucket, path = ""] = /^s3:\/\/([\w.-]+)(\/.*)?$/i.exec(location.trim()) ?? [];
    const prefix = path.split("/").filter(Boolean);
    const refuse = (cause: string) => new PerdureError("invalid-store", `Cannot use the object storage: ${cause}.`);
    if (!bucket || ![bucket, ...prefix].every(isPlainKey))
      throw refuse("its location must be s3://bucket or s3://bucket/prefix");
    this.#location = location;
    this.#name = bucket;
    this.#prefix = prefix.join("/");
    try {
      this.#client = new S3Client(env);
    } catch (error) {
      throw refuse(messageOf(error));
    }
  }

  /** Fails if there are no credentials. It sends nothing to the bucket. */
  async checkCredentials(): Promise<void> {
    await this.#client.credentials().catch((error) => {
      throw new PerdureError("invalid-store", `Cannot use the object storage: ${messageOf(error)}.`);
    });
  }

  /** For a PostgreSQL store's large content. */
  readonly blobs: ObjectStorage = {
    put: async (tenant, name, content) => void (await this.#send("PUT", this.#keyOf(tenant, name), {}, content)),
    get: async (tenant, name) => String(await this.#get(this.#keyOf(tenant, name))),
    delete: (tenant, name) => this.#erase(this.#keyOf(tenant, name)),
  };

  /** Each session's attachments are in a folder of its own. */
  readonly attachments: Attachments = {
    put: async ({ tenant, id }, name, bytes) =>
      void (await this.#send("PUT", this.#keyOf(tenant, id, name), {}, bytes)),
    // Workspaces saved by version 0.1 have names of this form, directly in the tenant's folder.
    get: ({ tenant, id }, name) =>
      this.#get(name.startsWith("workspace-") ? this.#keyOf(tenant, name) : this.#keyOf(tenant, id, name)),
    copy: async (from, to) => {
      const folder = `${this.#keyOf(from.tenant, from.id)}/`;
      for await (const key of this.#keysUnder(folder)) {
        await this.attachments.put(to, key.slice(folder.length), await this.#get(key));
      }
    },
    clear: ({ tenant, id }) => this.#erase(`${this.#keyOf(tenant, id)}/`),
  };

  /** The object at this place, with an empty path, or else each object under it, with its path from there. */
  async *files(): AsyncGenerator<{ path: string; bytes: Buffer }> {
    const prefix = this.#prefix;
    for await (const key of this.#keysUnder(prefix)) {
      if (prefix && key !== prefix && !key.startsWith(`${prefix}/`)) continue;
      yield { path: key.slice(prefix.length).replace(/^\//, ""), bytes: await this.#get(key) };
    }
  }

  async *#keysUnder(prefix: string): AsyncGenerator<string> {
    let token: string | undefined;
    do {
      const query = { "list-type": "2", "encoding-type": "url", prefix, ...(token && { "continuation-token": token }) };
      const { keys, next } = readListing(String(await this.#get("", query)));
      yield* keys.filter((key) => key.startsWith(prefix) && isPlainKey(key));
      token = next;
    } while (token);
  }

  /** Deletes an object, or with a final slash a folder. In a versioned bucket, a plain DELETE would only hide it. */
  async #erase(prefix: string): Promise<void> {
    const isTarget = (key: string) =>
      prefix.endsWith("/") ? key.startsWith(prefix) && isPlainKey(key) : key === prefix;
    const list = async () => {
      const versions = await this.#versionsUnder(prefix).catch((error) => {
        if ([400, 403, 405, 501].includes(statusOf(error))) return this.#unversionedUnder(prefix);
        throw error;
      });
      return versions.filter(({ key }) => isTarget(key));
    };
    let versions = await list();
    // Naming a version takes a permission of its own, which a bucket with no versioning should not need.
    if (versions.length > 0 && versions.every(({ versionId }) => versionId === UNVERSIONED)) {
      for (const { key } of versions) await this.#send("DELETE", key);
      versions = await list();
    }
    for (const { key, versionId } of versions) await this.#send("DELETE", key, { versionId });
  }

  /** Delete markers are listed too. */
  async #versionsUnder(prefix: string): Promise<{ key: string; versionId: string }[]> {
    const versions = [];
    for (let from = {}; ; ) {
      const page = String(await this.#get("", { versions: "", "encoding-type": "url", prefix, ...from }));
      const ids = fieldsOf(page, "VersionId");
      versions.push(...keysOf(page, "Key").map((key, at) => ({ key, versionId: ids[at] || UNVERSIONED })));
      const [key] = keysOf(page, "NextKeyMarker");
      if (!isTruncated(page) || !key) return versions;
      const [id] = fieldsOf(page, "NextVersionIdMarker");
      from = { "key-marker": key, ...(id && { "version-id-marker": id }) };
    }
  }

  /** For a server that has no versions, or keys that may not list them. */
  async #unversionedUnder(prefix: string): Promise<{ key: string; versionId: string }[]> {
    const objects = [];
    for await (const key of this.#keysUnder(prefix)) {
      const { "x-amz-version-id": versionId = UNVERSIONED } = (await this.#send("HEAD", key)).headers;
      if (versionId !== UNVERSIONED) {
        const remedy = "Allow s3:ListBucketVersions and s3:DeleteObjectVersion";
        throw new PerdureError(
          "store-objects",
          `${this.#location} keeps versions, which these keys cannot erase. ${remedy}`,
        );
      }
      objects.push({ key, versionId });
    }
    return objects;
  }

  /** Names can come from a log. With no dot or slash, none can lead out of its tenant's folder. */
  #keyOf(tenant: string, ...names: string[]): string {
    const parts = [
      `tenant-${Buffer.from(tenant).toString("hex")}`,
      ...names.map((name) => name.replace(/[^\w-]/g, "_")),
    ];
    return [this.#prefix, ...parts].filter(Boolean).join("/");
  }

  async #get(key: string, query: Record<string, string> = {}): Promise<Buffer> {
    return (await this.#send("GET", key, query)).body;
  }

  /** An empty `key` is the bucket itself. */
  async #send(method: string, key: string, query: Record<string, string> = {}, body?: string | Uint8Array) {
    const path = [this.#name, ...(key ? key.split("/") : [])].map(encodeURIComponent).join("/");
    const search = stringify(query);
    return this.#client.send(method, `/${path}${search && `?${search}`}`, body).catch((cause) => {
      throw new PerdureError("store-objects", `${method} failed at ${this.#location}: ${messageOf(cause)}`, { cause });
    });
  }
}
