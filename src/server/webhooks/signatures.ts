import { createHmac, hash } from "node:crypto";
import { PerdureError } from "../../core/errors.ts";
import { isSameSecret } from "../tokens.ts";

/** How far a Standard Webhooks timestamp may be from our clock. */
const TOLERANCE_SECONDS = 300;

/** Returns a genuine delivery's deduplication id, or undefined for any other. */
type Verifier = (secret: string, headers: Headers, body: Buffer) => string | undefined;

/** Refuses a secret that anyone could guess, as when the variable that should hold it is not set. */
export function checkSecret(secret: unknown, owner: string, scheme: keyof typeof VERIFIERS): void {
  if (typeof secret === "string" && (scheme === "standard" ? keyOf(secret).length >= 16 : secret)) return;
  const remedy = scheme === "standard" ? '"whsec_" and at least 16 bytes in base64' : "the one that GitHub was given";
  throw new PerdureError("invalid-webhook", `${owner} has no secret that can be used. Give ${remedy}.`);
}

const keyOf = (secret: string) => Buffer.from(secret.replace(/^whsec_/, ""), "base64");

function standardSignature(secret: string, id: string, timestamp: string, body: Buffer | string): string {
  return `v1,${createHmac("sha256", keyOf(secret)).update(`${id}.${timestamp}.`).update(body).digest("base64")}`;
}

/** The headers of Standard Webhooks, for a delivery that is sent now. */
export function signedHeaders(secret: string, id: string, body: string): Record<string, string> {
  const timestamp = String(Math.floor(Date.now() / 1000));
  const signature = standardSignature(secret, id, timestamp, body);
  return { "webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": signature };
}

export const VERIFIERS = {
  // GitHub signs only the body. A replay could change the delivery id, so duplicates are detected by the body.
  github(secret, headers, body) {
    const expected = `sha256=${createHmac("sha256", secret).update(body).digest("hex")}`;
    return isSameSecret(headers.get("x-hub-signature-256") ?? "", expected) ? hash("sha256", body) : undefined;
  },
  standard(secret, headers, body) {
    const id = headers.get("webhook-id");
    const timestamp = headers.get("webhook-timestamp") ?? "";
    if (!id || !(Math.abs(Date.now() / 1000 - Number(timestamp)) <= TOLERANCE_SECONDS)) return undefined;
    const expected = standardSignature(secret, id, timestamp, body);
    const given = (headers.get("webhook-signature") ?? "").split(" ");
    return given.some((signature) => isSameSecret(signature, expected)) ? hash("sha256", id) : undefined;
  },
} satisfies Record<string, Verifier>;
