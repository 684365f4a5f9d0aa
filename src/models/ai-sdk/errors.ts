import type { IncomingHttpHeaders } from "node:http";
import { messageOf, PerdureError } from "../../core/errors.ts";
import type { Endpoint } from "../endpoint.ts";
import { classifyError, connectionError, fromResponse, incompleteReply, RequestError, sanitise } from "../errors.ts";
import { isObject } from "../json.ts";
import { PROVIDERS } from "../providers.ts";

const NO_SIGN_IN = /credential|authenticat|LoadAPIKey|invalid_grant|reauth/i;

/** Converts what an AI SDK model threw or streamed into a `ModelError`. `begun` means that its stream had started. */
export function fromSdkError(given: Endpoint, error: unknown, begun: boolean): unknown {
  if (error instanceof PerdureError) return error;
  if (isObject(error) && error.cause instanceof PerdureError) return error.cause;
  const { name, url, statusCode, responseHeaders, responseBody, isRetryable, cause, value } = Object(error);
  const endpoint = given.sdkProvider && URL.canParse(url) ? { ...given, baseUrl: new URL(url) } : given;
  if (statusCode >= 300) {
    const headers: IncomingHttpHeaders = { ...(isRetryable && { "x-should-retry": "true" }), ...responseHeaders };
    return fromResponse(endpoint, { status: statusCode, headers, body: responseBody || messageOf(error) });
  }
  // A provider's own error event comes as plain data, or as the value that did not fit the SDK's schema.
  if (!(error instanceof Error)) return fromResponse(endpoint, { body: JSON.stringify(withCode(error)) ?? "" });
  if (isObject(value) && value.error) return fromResponse(endpoint, { body: JSON.stringify(value) });
  if (begun || statusCode)
    return incompleteReply(endpoint, `could not be read (${sanitise(endpoint, messageOf(error))})`);
  if (isRetryable) return connectionError(endpoint, cause ?? error);

  const text = `${endpoint.id} could not be asked: ${sanitise(endpoint, messageOf(error)).replace(/\.?$/, ".")}`;
  if (NO_SIGN_IN.test(`${name} ${error.message}`)) {
    return new RequestError(
      "model-auth",
      text,
      PROVIDERS[endpoint.provider].cloud?.signIn ?? "Check its key or sign-in.",
    );
  }
  const known = classifyError(endpoint, error);
  return known === error ? new RequestError("model-refused", text, "Check the model's settings.") : known;
}

/** Wraps an error event in the form that `fromResponse` reads. */
function withCode(event: unknown): unknown {
  return isObject(event) && !event.error ? { error: { code: event.statusCode ?? event.status, ...event } } : event;
}
