import { request as httpRequest, type IncomingHttpHeaders, type IncomingMessage } from "node:http";
import { request as httpsRequest } from "node:https";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { AwsV4Signer } from "aws4fetch";
import { HttpsProxyAgent } from "https-proxy-agent";
import { messageOf } from "../core/errors.ts";
import { proxyFor } from "../settings/proxy.ts";

/** For one attempt, which may carry a whole workspace. */
const TIMEOUT_MS = 15 * 60_000;
const IDLE_TIMEOUT_MS = 60_000;
/** Long enough for a server to restart, or for Amazon to lift a `SlowDown`. */
const RETRY_FOR_MS = 60_000;
const MAX_BACKOFF_MS = 5000;
/** A server that has never answered is more likely misnamed than restarting. */
const FIRST_CONTACT_ATTEMPTS = 3;
const STALE_CREDENTIALS = /^(ExpiredToken|InvalidToken(Id)?|TokenRefreshRequired|InvalidAccessKeyId)$/;

interface Credentials {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string;
}

interface S3Response {
  status: number;
  headers: IncomingHttpHeaders;
  body: Buffer;
}

/** The server answered, with an error. */
export class S3Error extends Error {
  readonly status: number;
  readonly code: string;

  constructor({ status, body }: S3Response) {
    const code = /<Code>(\w+)</.exec(String(body))?.[1] ?? "";
    super(`it answered ${status} ${code}`.trim());
    this.status = status;
    this.code = code;
  }

  get isTransient(): boolean {
    return (this.status >= 500 && this.status !== 501) || this.status === 429 || this.code === "RequestTimeout";
  }
}

/** Signs, sends and retries requests to one server. Each must be safe to repeat. */
export class S3Client {
  readonly #env: NodeJS.ProcessEnv;
  readonly #region: string;
  readonly #endpoint: string;
  readonly #proxy: HttpsProxyAgent<string> | undefined;
  readonly #signingKeys = new Map<string, ArrayBuffer>();
  #chain: Promise<() => Promise<Credentials>> | undefined;
  #hasAnswered = false;

  constructor(env: NodeJS.ProcessEnv) {
    this.#env = env;
    this.#region = env.AWS_REGION || env.AWS_DEFAULT_REGION || "us-east-1";
    const endpoint = env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || `https://s3.${this.#region}.amazonaws.com`;
    if (!/^https?:\/\//i.test(endpoint) || !URL.canParse(endpoint)) {
      throw new Error("AWS_ENDPOINT_URL must be an http or https URL");
    }
    const url = new URL(endpoint);
    this.#endpoint = url.href.replace(/\/+$/, "");
    const proxy = url.protocol === "https:" ? proxyFor(url, env) : undefined;
    this.#proxy = proxy && new HttpsProxyAgent(proxy, { keepAlive: true, timeout: IDLE_TIMEOUT_MS });
  }

  /** `path` is URL-encoded, and starts with the bucket. */
  async send(method: string, path: string, body?: string | Uint8Array): Promise<S3Response> {
    let firstFailure: number | undefined;
    let hasRenewed = false;
    for (let attempt = 1; ; attempt++) {
      const credentials = await this.credentials();
      try {
        const response = await this.#attempt(method, path, body, credentials);
        if (response.status < 300) return response;
        throw new S3Error(response);
      } catch (error) {
        // Keys in a file have no expiry date, so only a refusal shows that they were replaced.
        if (error instanceof S3Error && STALE_CREDENTIALS.test(error.code) && !hasRenewed) {
          hasRenewed = true;
          this.#chain = undefined;
          continue;
        }
        firstFailure ??= performance.now();
        const isTransient =
          error instanceof S3Error ? error.isTransient : this.#hasAnswered || attempt < FIRST_CONTACT_ATTEMPTS;
        if (!isTransient || performance.now() - firstFailure > RETRY_FOR_MS) throw error;
        await sleep(Math.min(MAX_BACKOFF_MS, 50 * 2 ** attempt) * (0.5 + Math.random() / 2));
      }
    }
  }

  async #attempt(method: string, path: string, body: string | Uint8Array | undefined, credentials: Credentials) {
    const url = this.#endpoint + path;
    const scope = { service: "s3", region: this.#region, cache: this.#signingKeys };
    const { headers } = await new AwsV4Signer({ method, url, ...credentials, ...scope }).sign();
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const request = (url.startsWith("https:") ? httpsRequest : httpRequest)(url, {
        method,
        headers: Object.fromEntries(headers),
        agent: this.#proxy,
        timeout: IDLE_TIMEOUT_MS,
        signal: AbortSignal.timeout(TIMEOUT_MS),
      });
      // A proxy's refusal would otherwise pass for the server's.
      request.on("proxyConnect", ({ statusCode }) => {
        if (statusCode !== 200) reject(new Error(`the proxy ${this.#proxy?.proxy.host} answered ${statusCode}`));
      });
      request.on("timeout", () => request.destroy(new Error("the connection timed out")));
      request.on("response", resolve).on("error", reject).end(body);
    });
    this.#hasAnswered = true;
    return { status: response.statusCode ?? 0, headers: response.headers, body: await buffer(response) };
  }

  /** Asked for at each attempt, since a role's keys last only an hour or so. */
  async credentials(): Promise<Credentials> {
    const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey, AWS_SESSION_TOKEN } = this.#env;
    if (accessKeyId && secretAccessKey) return { accessKeyId, secretAccessKey, sessionToken: AWS_SESSION_TOKEN };
    const keys = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
    this.#chain ??= import("@aws-sdk/credential-provider-node").then(
      ({ defaultProvider }) =>
        defaultProvider({
          profile: this.#env.AWS_PROFILE,
          filepath: this.#env.AWS_SHARED_CREDENTIALS_FILE,
          configFilepath: this.#env.AWS_CONFIG_FILE,
          ignoreCache: true,
        }),
      () => {
        throw new Error(
          `there are no keys. ${keys}, or to use a profile or a role, install @aws-sdk/credential-provider-node@3`,
        );
      },
    );
    return (await this.#chain)().catch((error) => {
      throw new Error(`there are no keys (${messageOf(error)}). ${keys}, or AWS_PROFILE`);
    });
  }
}
