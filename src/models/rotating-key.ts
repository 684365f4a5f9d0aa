import { addAbortListener } from "node:events";
import { messageOf } from "../core/errors.ts";
import type { Endpoint } from "./endpoint.ts";
import { classifyError, RequestError, sanitise } from "./errors.ts";
import { ModelError } from "./model.ts";

/** The endpoint with the key that its `apiKey` function gives now, if it has one. */
export async function withCurrentKey(endpoint: Endpoint, signal: AbortSignal): Promise<Endpoint> {
  const { getApiKey, id } = endpoint;
  if (!getApiKey) return endpoint;
  let listening: Disposable | undefined;
  let key: unknown;
  try {
    const stopped = new Promise((_, reject) => (listening = addAbortListener(signal, () => reject(signal.reason))));
    key = await Promise.race([stopped, (async () => getApiKey())()]);
  } catch (error) {
    signal.throwIfAborted();
    // A network error from the key service is temporary, so it is retried.
    const classified = classifyError(endpoint, error);
    const text = `The apiKey function of ${id} failed: ${sanitise(endpoint, messageOf(error))}`.replace(/\.?$/, ".");
    const isTemporary = classified instanceof ModelError && classified.retryable;
    throw new RequestError(isTemporary ? classified.code : "model-auth", text, "Check it.", { retryable: isTemporary });
  } finally {
    listening?.[Symbol.dispose]();
  }
  if (typeof key === "string" && /^[ -~]+$/.test(key.trim())) return { ...endpoint, apiKey: key.trim() };
  throw new RequestError(
    "model-auth",
    `The apiKey function of ${id} gave no key.`,
    "Have it return one line of ASCII.",
  );
}
