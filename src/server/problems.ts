import { PerdureError } from "../core/errors.ts";
import { TryLater } from "../host/try-later.ts";

const STATUSES: [RegExp, number][] = [
  [/^unauthenticated$/, 401],
  [/^(forbidden|foreign-|sandbox-denied$)/, 403],
  [/^(no-(session|route|token|schedule)|(file-)?not-found)$/, 404],
  [/^(name-taken|session-busy|invalid-answer)$/, 409],
  [/^too-large$/, 413],
  [/^quota-/, 429],
  [/^unexpected$/, 500],
  [/^(store-|sandbox-|fenced$|closed$|jwks-)/, 503],
];

/** The HTTP response for an error. The details of an unexpected one go to the operator alone. */
export function problemResponse(error: unknown, report: (error: unknown) => void): Response {
  if (!(error instanceof PerdureError)) {
    report(error);
    const message = "The server failed, and has told its operator why. Try again.";
    return Response.json({ error: { code: "unexpected", message } }, { status: 500 });
  }
  const { code, message } = error;
  const [, status = 400] = STATUSES.find(([pattern]) => pattern.test(code)) ?? [];
  const headers = new Headers();
  if (status === 401) headers.set("www-authenticate", "Bearer");
  if (error instanceof TryLater) headers.set("retry-after", String(Math.ceil(error.seconds)));
  return Response.json({ error: { code, message } }, { status, headers });
}
