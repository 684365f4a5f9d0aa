import { addAbortListener } from "node:events";
import { messageOf } from "../core/errors.ts";
import type { Endpoint } from "./endpoint.ts";
import { classify, Fault, quote } from "./faults.ts";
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
    // A service that issues keys is lost with the network, and comes back with it.
    const classed = classify(endpoint, error);
    const words = `The apiKey function of ${id} failed: ${quote(endpoint, messageOf(error))}`.replace(/\.?$/, ".");
    const passes = classed instanceof ModelError && classed.retryable;
    throw new Fault(passes ? classed.code : "model-auth", words, "Check it.", { retryable: passes });
  } finally {
    listening?.[Symbol.dispose]();
  }
  if (typeof key === "string" && /^[ -~]+$/.test(key.trim())) return { ...endpoint, apiKey: key.trim() };
  throw new Fault("model-auth", `The apiKey function of ${id} gave no key.`, "Have it return one line of ASCII.");
}
