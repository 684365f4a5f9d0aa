import { PerdureError } from "../../core/errors.ts";

const MAX_KEY = 256;

export const IDEMPOTENCY_KEY = { "Idempotency-Key": "A session takes each key once, however often it is sent." };

export function idempotencyKeyOf({ headers }: Request): string | undefined {
  const key = headers.get("idempotency-key") || undefined;
  if (!key || key.length <= MAX_KEY) return key;
  throw new PerdureError("invalid-request", `The Idempotency-Key is over ${MAX_KEY} characters. Use a UUID.`);
}
