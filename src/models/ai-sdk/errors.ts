import type { IncomingHttpHeaders } from "node:http";
import { messageOf, PerdureError } from "../../core/errors.ts";
import type { Endpoint } from "../endpoint.ts";
import { broken, classify, Fault, quote, refused, unreachable } from "../faults.ts";
import { isObject } from "../json.ts";
import { PROVIDERS } from "../providers.ts";

const NO_SIGN_IN = /credential|authenticat|LoadAPIKey|invalid_grant|reauth/i;

/** What an AI SDK model threw, or sent in its stream, as one of our errors. `begun` says that its stream had started. */
export function classed(given: Endpoint, error: unknown, begun: boolean): unknown {
  if (error instanceof PerdureError) return error;
  if (isObject(error) && error.cause instanceof PerdureError) return error.cause;
  const { name, url, statusCode, responseHeaders, responseBody, isRetryable, cause, value } = Object(error);
  const endpoint = given.sdkProvider && URL.canParse(url) ? { ...given, baseUrl: new URL(url) } : given;
  if (statusCode >= 300) {
    const headers: IncomingHttpHeaders = { ...(isRetryable && { "x-should-retry": "true" }), ...responseHeaders };
    return refused(endpoint, { status: statusCode, headers, body: responseBody || messageOf(error) });
  }
  // A provider's own error event comes as plain data, or as the value that did not fit the SDK's schema.
  if (!(error instanceof Error)) return refused(endpoint, { body: JSON.stringify(withCode(error)) ?? "" });
  if (isObject(value) && value.error) return refused(endpoint, { body: JSON.stringify(value) });
  if (begun || statusCode) return broken(endpoint, `could not be read (${quote(endpoint, messageOf(error))})`);
  if (isRetryable) return unreachable(endpoint, cause ?? error);

  const words = `${endpoint.id} could not be asked: ${quote(endpoint, messageOf(error)).replace(/\.?$/, ".")}`;
  if (NO_SIGN_IN.test(`${name} ${error.message}`)) {
    return new Fault("model-auth", words, PROVIDERS[endpoint.provider].cloud?.signIn ?? "Check its key or sign-in.");
  }
  const known = classify(endpoint, error);
  return known === error ? new Fault("model-refused", words, "Check the model's settings.") : known;
}

/** An error event with a status or a type, in the form that `refused` reads. */
function withCode(event: unknown): unknown {
  return isObject(event) && !event.error ? { error: { code: event.statusCode ?? event.status, ...event } } : event;
}
