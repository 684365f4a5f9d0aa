import { stringify, unescape as unescaped } from "node:querystring";
import { AwsClient } from "aws4fetch";
import { messageOf, PerdureError } from "../core/errors.ts";
import type { ObjectStorage } from "./postgres/blobs.ts";
import type { Attachments } from "./store.ts";

/** For a whole request, which may carry a workspace. One that gets no answer at all is given up after five minutes. */
const TIMEOUT_MS = 15 * 60_000;
const ATTEMPTS = 3;
const DROPPED = ["ECONNRESET", "EPIPE", "UND_ERR_SOCKET"];

/** In a URL, a ".." would name another object. A key that ends in a slash only marks a folder. */
const isPlainKey = (key: string) => !key.split("/").some((part) => /^\.{0,2}$/.test(part));

const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

const fromXml = (text: string) =>
  text.replace(/&(?:#(\d{1,3}|x[\da-f]{1,2})|(\w+));/gi, (whole, code, name) =>
    code ? String.fromCharCode(Number(`0${code}`)) : Object.hasOwn(ENTITIES, name) ? `${ENTITIES[name]}` : whole,
  );

/** A page of a listing. Keys are asked for URL-encoded, since XML cannot hold every one, but not every server obliges. */
export function readListing(page: string): { keys: string[]; next?: string } {
  const all = (name: string) =>
    Array.from(page.matchAll(RegExp(`<${name}>([^<]*)<`, "g")), ([, text = ""]) => fromXml(text));
  const isEncoded = all("EncodingType")[0] === "url";
  const keys = all("Key").map((key) => (isEncoded ? unescaped(key.replaceAll("+", " ")) : key));
  return { keys, next: all("IsTruncated")[0] === "true" ? all("NextContinuationToken")[0] : undefined };
}

/** A place in S3-compatible storage, reached by the usual `AWS_*` variables. */
export class Bucket {
  readonly #location: string;
  readonly #url: string;
  readonly #prefix: string;
  readonly #client: AwsClient;

  /** `location` is `s3://bucket` or `s3://bucket/prefix`. */
  constructor(location: string) {
    const { env } = process;
    const [, bucket, path = ""] = /^s3:\/\/([\w.-]+)(\/.*)?$/i.exec(location.trim()) ?? [];
    const prefix = path.split("/").filter(Boolean);
    const refuse = (fault: string) => new PerdureError("invalid-store", `Cannot use the object storage: ${fault}`);
    if (!bucket || ![bucket, ...prefix].every(isPlainKey))
      throw refuse("its location must be s3://bucket or s3://bucket/prefix.");
    const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey } = env;
    if (!accessKeyId || !secretAccessKey) throw refuse("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.");
    const region = env.AWS_REGION || env.AWS_DEFAULT_REGION || "us-east-1";
    const endpoint = env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || `https://s3.${region}.amazonaws.com`;
    if (!/^https?:\/\//i.test(endpoint)) throw refuse("AWS_ENDPOINT_URL must be an http or https URL.");
    this.#location = location;
    this.#url = `${endpoint.replace(/\/+$/, "")}/${bucket}`;
    this.#prefix = prefix.join("/");
    const keys = { accessKeyId, secretAccessKey, sessionToken: env.AWS_SESSION_TOKEN };
    this.#client = new AwsClient({ ...keys, region, service: "s3", retries: 4 });
  }

  /** As a PostgreSQL store keeps its large content. */
  readonly blobs: ObjectStorage = {
    put: async (tenant, name, content) => void (await this.#send("PUT", this.#keyOf(tenant, name), content)),
    get: async (tenant, name) => String(await this.#send("GET", this.#keyOf(tenant, name))),
    delete: async (tenant, name) => void (await this.#send("DELETE", this.#keyOf(tenant, name))),
  };

  /** Each session's are in a folder of its own. */
  readonly attachments: Attachments = {
    put: async ({ tenant, id }, name, bytes) => void (await this.#send("PUT", this.#keyOf(tenant, id, name), bytes)),
    // The first workspaces to be saved had names of this form, and lay in the tenant's folder.
    get: ({ tenant, id }, name) =>
      this.#send("GET", name.startsWith("workspace-") ? this.#keyOf(tenant, name) : this.#keyOf(tenant, id, name)),
    copy: async (from, to) => {
      const folder = `${this.#keyOf(from.tenant, from.id)}/`;
      for await (const key of this.#keysUnder(folder)) {
        await this.attachments.put(to, key.slice(folder.length), await this.#send("GET", key));
      }
    },
    clear: async ({ tenant, id }) => {
      for await (const key of this.#keysUnder(`${this.#keyOf(tenant, id)}/`)) await this.#send("DELETE", key);
    },
  };

  /** The object at this place, with an empty path, or else each object under it, with its path from there. */
  async *files(): AsyncGenerator<{ path: string; bytes: Buffer }> {
    const prefix = this.#prefix;
    for await (const key of this.#keysUnder(prefix)) {
      if (prefix && key !== prefix && !key.startsWith(`${prefix}/`)) continue;
      yield { path: key.slice(prefix.length).replace(/^\//, ""), bytes: await this.#send("GET", key) };
    }
  }

  async *#keysUnder(prefix: string): AsyncGenerator<string> {
    let token: string | undefined;
    do {
      const query = { "list-type": "2", "encoding-type": "url", prefix, ...(token && { "continuation-token": token }) };
      const { keys, next } = readListing(String(await this.#send("GET", { query: stringify(query) })));
      yield* keys.filter((key) => key.startsWith(prefix) && isPlainKey(key));
      token = next;
    } while (token);
  }

  /** Names can come from a log. With no dot or slash, none can lead out of its tenant's folder. */
  #keyOf(tenant: string, ...names: string[]): string {
    const parts = [
      `tenant-${Buffer.from(tenant).toString("hex")}`,
      ...names.map((name) => name.replace(/[^\w-]/g, "_")),
    ];
    return [this.#prefix, ...parts].filter(Boolean).join("/");
  }

  async #send(method: string, at: string | { query: string }, body?: string | Uint8Array): Promise<Buffer> {
    const path = typeof at === "string" ? `/${at.split("/").map(encodeURIComponent).join("/")}` : `?${at.query}`;
    const request = { method, body: body as RequestInit["body"], signal: AbortSignal.timeout(TIMEOUT_MS) };
    for (let attempt = 1; ; attempt++) {
      try {
        const response = await this.#client.fetch(this.#url + path, request);
        const bytes = Buffer.from(await response.arrayBuffer());
        if (response.ok) return bytes;
        throw new Error(`it answered ${response.status} ${/<Code>(\w+)</.exec(String(bytes))?.[1] ?? ""}`.trim());
      } catch (cause) {
        // The client tries again after a 5xx answer, and not after a dropped connection. Every request is safe to repeat.
        if (attempt < ATTEMPTS && DROPPED.includes(Object(cause).cause?.code)) continue;
        const reason = messageOf(Object(cause).cause ?? cause);
        throw new PerdureError("store-objects", `${method} failed at ${this.#location}: ${reason}`, { cause });
      }
    }
  }
}
