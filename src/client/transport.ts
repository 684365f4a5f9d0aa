import { messageOf, PerdureError } from "../core/errors.ts";

export interface ClientOptions {
  /** As in `http://127.0.0.1:7373`, or in a page, a path such as `/api/agent`. */
  url: string;
  /** A function is called before each request, so it can renew a token. A page that uses cookies needs none. */
  token?: string | (() => string | Promise<string>);
  /** How often to retry an idempotent request while the server is unavailable. 8 by default, which is about 20 s. */
  retries?: number;
  fetch?(url: string, init: RequestInit): Promise<Response>;
}

/** An error from the server, with its stable code. `status` is 0 if it could not be reached. */
export class ServerError extends PerdureError {
  readonly status: number;

  constructor(status: number, code: string, message: string, options?: ErrorOptions) {
    super(code, message, options);
    this.status = status;
  }
}

export interface HttpOptions {
  body?: object;
  query?: Record<string, string | number | boolean | undefined>;
  /** The `Idempotency-Key`, which makes a POST safe to repeat. */
  key?: string;
  /** A long poll: a connection that times out after a long wait does not count as a failed attempt. */
  waits?: boolean;
  signal?: AbortSignal;
}

type HttpMethod = "GET" | "POST" | "PUT" | "DELETE";

const UNAVAILABLE = [0, 502, 503, 504];
/** Less than Node's `fetch` or a proxy waits for an answer. */
const LONG_WAIT_MS = 25_000;
/** What a header carries unchanged. */
const HEADER_VALUE = /^[\t\x20-\x7e\xa0-\xff]*$/;

/** Requests to one server. It uses nothing of Node's, so it runs in a browser too. */
export class Transport {
  readonly #options: ClientOptions;

  constructor(options: ClientOptions) {
    this.#options = options;
  }

  async json<T>(method: HttpMethod, path: string[], options?: HttpOptions): Promise<T> {
    const response = await this.send(method, path, options);
    return (response.json() as Promise<T>).catch((cause) => {
      options?.signal?.throwIfAborted();
      const message = `The answer of ${this.#options.url} is cut off, or is not JSON. Is that where perdure serve runs?`;
      throw new ServerError(response.status, "unexpected", message, { cause });
    });
  }

  async send(method: HttpMethod, path: string[], options: HttpOptions = {}): Promise<Response> {
    const { retries = 8 } = this.#options;
    const isRepeatable = method === "GET" || method === "PUT" || options.key !== undefined;
    for (let tries = 0; ; tries++) {
      const began = Date.now();
      try {
        return await this.#once(method, path, options);
      } catch (error) {
        if (options.waits && Date.now() - began > LONG_WAIT_MS) tries = 0;
        if (!(error instanceof ServerError && UNAVAILABLE.includes(error.status) && isRepeatable && tries < retries))
          throw error;
        await pause(Math.min(100 * 2 ** tries, 8000), options.signal);
      }
    }
  }

  async #once(method: HttpMethod, path: string[], { body, query = {}, key, signal }: HttpOptions): Promise<Response> {
    const { url: given, token, fetch = globalThis.fetch } = this.#options;
    const page: string | undefined = Object(globalThis).location?.href;
    const url =
      page && /^(\.{0,2}\/|$)/.test(given) && URL.canParse(given, page) ? new URL(given || "/", page).href : given;
    if (!/:\/\//.test(url) || !URL.canParse(url)) {
      throw new PerdureError(
        "invalid-url",
        'The "url" of the server cannot be used. Give one like http://127.0.0.1:7373. A path alone works only in a page.',
      );
    }
    // A URL resolves these even when they are escaped, which would aim the request at another route.
    if (path.some((part) => /^\.{0,2}$|\p{Cs}/u.test(part)))
      throw new PerdureError("invalid-name", "A name is empty, only dots, or not whole Unicode. Choose another.");
    const target = new URL(`${url.replace(/\/+$/, "")}/v1/${path.map(encodeURIComponent).join("/")}`);
    for (const [name, value] of Object.entries(query))
      if (value !== undefined) target.searchParams.set(name, `${value}`);
    const secret = typeof token === "function" ? await token() : token;
    const authorization = secret === undefined ? "" : `Bearer ${secret}`.trim();
    if (!HEADER_VALUE.test(authorization + (key ?? ""))) {
      throw new PerdureError(
        "invalid-request",
        "The token or the id has a character that no header can carry. Keep to ASCII.",
      );
    }
    const headers = new Headers(authorization ? { authorization } : {});
    if (body) headers.set("content-type", "application/json");
    if (key !== undefined) headers.set("idempotency-key", key);

    const init = { method, headers, body: body && JSON.stringify(body), signal };
    const response = await fetch(target.href, init).catch((cause) => {
      signal?.throwIfAborted();
      const message = `Cannot reach ${target.origin}: ${messageOf(cause.cause ?? cause)}. Is perdure serve running?`;
      throw new ServerError(0, "unreachable", message, { cause });
    });
    if (response.ok) return response;
    const { error } = Object(await response.json().catch(() => undefined));
    const { code = "unexpected", message = `${target.origin} answered ${response.status}.` } = Object(error);
    throw new ServerError(response.status, code, message);
  }
}

/** Ends early if the signal aborts. */
export function pause(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, milliseconds);
    signal?.addEventListener("abort", end);
  });
}
