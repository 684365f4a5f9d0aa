import { messageOf, type PerdureError } from "../core/errors.ts";
import { TryLater } from "../host/try-later.ts";

const STATUSES: [RegExp, number][] = [
  [/^unauthenticated$/, 401],
  [/^(forbidden|foreign-|sandbox-denied$)/, 403],
  [/^(no-(session|route|token|schedule)|(file-)?not-found)$/, 404],
  [/^(name-taken|session-busy|invalid-answer)$/, 409],
  [/^too-large$/, 413],
  [/^quota-/, 429],
  [/^(store-|sandbox-|fenced$|closed$|jwks-)/, 503],
];

/** The HTTP response for an error. The details of an unexpected one go to the operator alone. */
export function problemResponse(error: unknown, report: (error: unknown) => void): Response {
  // By name, since a user's module may have thrown it from another copy of this package.
  if (!(error instanceof Error && ["PerdureError", "ModelError"].includes(error.name))) {
    report(error);
    const message = "The server failed, and has told its operator why. Try again.";
    return Response.json({ error: { code: "unexpected", message } }, { status: 500 });
  }
  const { code } = error as PerdureError;
  const [, status = 400] = STATUSES.find(([pattern]) => pattern.test(code)) ?? [];
  const headers = new Headers();
  if (status === 401) headers.set("www-authenticate", "Bearer");
  if (error instanceof TryLater) headers.set("retry-after", String(Math.ceil(error.seconds)));
  return Response.json({ error: { code, message: messageOf(error) } }, { status, headers });
}
