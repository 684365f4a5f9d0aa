import { stringify, unescape as unescaped } from "node:querystring";
import { AwsClient } from "aws4fetch";
import { messageOf, PerdureError } from "../core/errors.ts";
import type { ObjectStorage } from "./postgres/blobs.ts";

const TIMEOUT_MS = 120_000;

const pathOf = (key: string) => `/${key.split("/").filter(Boolean).map(encodeURIComponent).join("/")}`;

/** A place in S3-compatible storage, reached by the usual `AWS_*` variables. */
export class Bucket {
  readonly #location: string;
  readonly #url: string;
  readonly #prefix: string;
  readonly #client: AwsClient;

  /** `location` is `s3://bucket` or `s3://bucket/prefix`. */
  constructor(location: string) {
    const { env } = process;
    const [, bucket, prefix = ""] = /^s3:\/\/([\w.-]+)(\/.*?)?\/*$/i.exec(location.trim()) ?? [];
    const refuse = (fault: string) => new PerdureError("invalid-store", `Cannot use the object storage: ${fault}`);
    if (!bucket) throw refuse("its location must be s3://bucket or s3://bucket/prefix.");
    const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey } = env;
    if (!accessKeyId || !secretAccessKey) throw refuse("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.");
    const region = env.AWS_REGION || env.AWS_DEFAULT_REGION || "us-east-1";
    const endpoint = env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || `https://s3.${region}.amazonaws.com`;
    if (!/^https?:\/\//i.test(endpoint)) throw refuse("AWS_ENDPOINT_URL must be an http or https URL.");
    this.#location = location;
    this.#url = `${endpoint.replace(/\/+$/, "")}/${bucket}`;
    this.#prefix = prefix.slice(1);
    const keys = { accessKeyId, secretAccessKey, sessionToken: env.AWS_SESSION_TOKEN };
    this.#client = new AwsClient({ ...keys, region, service: "s3", retries: 4 });
  }

  async put(tenant: string, name: string, content: string | Uint8Array): Promise<void> {
    await this.#send("PUT", this.#pathOf(tenant, name), content);
  }

  get(tenant: string, name: string): Promise<Buffer> {
    return this.#send("GET", this.#pathOf(tenant, name));
  }

  /** As a PostgreSQL store keeps its large content. */
  get blobs(): ObjectStorage {
    return {
      put: (tenant, name, content) => this.put(tenant, name, content),
      get: async (tenant, name) => String(await this.get(tenant, name)),
      delete: async (tenant, name) => void (await this.#send("DELETE", this.#pathOf(tenant, name))),
    };
  }

  /** The object at this place, with an empty path, or else each object under it, with its path from there. */
  async *files(): AsyncGenerator<{ path: string; bytes: Buffer }> {
    for (let after = "", more = true; more; ) {
      const query = { "list-type": "2", "encoding-type": "url", prefix: this.#prefix, "start-after": after };
      const page = String(await this.#send("GET", `?${stringify(query)}`));
      const keys = [...page.matchAll(/<Key>(.*?)<\/Key>/g)].map(([, key = ""]) => unescaped(key.replaceAll("+", " ")));
      for (const key of keys) {
        const isInside = !this.#prefix || key === this.#prefix || key.startsWith(`${this.#prefix}/`);
        // In a URL, a ".." would name another object.
        if (!isInside || key.split("/").some((part) => /^\.{0,2}$/.test(part))) continue;
        yield { path: key.slice(this.#prefix.length).replace(/^\//, ""), bytes: await this.#send("GET", pathOf(key)) };
      }
      after = keys.at(-1) ?? "";
      more = after !== "" && page.includes("<IsTruncated>true<");
    }
  }

  /** Names can come from a log. With no dot or slash, none can lead out of its tenant's folder. */
  #pathOf(tenant: string, name: string): string {
    return pathOf(`${this.#prefix}/tenant-${Buffer.from(tenant).toString("hex")}/${name.replace(/[^\w-]/g, "_")}`);
  }

  async #send(method: string, path: string, body?: string | Uint8Array): Promise<Buffer> {
    try {
      const request = { method, body: body as RequestInit["body"], signal: AbortSignal.timeout(TIMEOUT_MS) };
      const response = await this.#client.fetch(this.#url + path, request);
      const bytes = Buffer.from(await response.arrayBuffer());
      if (response.ok) return bytes;
      throw new Error(`it answered ${response.status} ${/<Code>(\w+)</.exec(String(bytes))?.[1] ?? ""}`.trim());
    } catch (cause) {
      const reason = messageOf(Object(cause).cause ?? cause);
      throw new PerdureError("store-objects", `${method} failed at ${this.#location}: ${reason}`, { cause });
    }
  }
}
