import type { SupervisorConnection } from "./connection.ts";
import { createByteRedactor } from "./egress/redaction.ts";

const CHUNK_BYTES = 4 * 1024 * 1024;
/** More than the longest secret, in its longest encoding. */
const OVERLAP_BYTES = 32 * 1024;
/** Of a flood, only this much of the start is looked through, and the end. */
const MAX_BYTES = 64 * 1024 * 1024;

/** Hides secrets in a receipt's log. The owner finds them and names only their places, so the sandbox is told none. */
export async function maskSecrets(
  connection: SupervisorConnection,
  name: string,
  secrets: readonly string[],
  start = 0,
) {
  if (secrets.length === 0) return;
  const { redact } = createByteRedactor(secrets);
  for (let from = Math.max(start - OVERLAP_BYTES, 0); ; ) {
    const { data, size } = await connection.request("rawOutput", { name, from, length: CHUNK_BYTES });
    const text = Buffer.from(String(data), "base64").toString("latin1");
    const clean = redact(text);
    if (clean !== text) {
      const found = [...clean.matchAll(/\*+/g)].filter(({ 0: stars, index }) => !text.startsWith(stars, index));
      await connection.request("mask", {
        name,
        ranges: found.map(({ 0: stars, index }) => [from + index, stars.length]),
      });
    }
    if (text.length < CHUNK_BYTES || from - start > MAX_BYTES) return;
    from += CHUNK_BYTES - OVERLAP_BYTES;
    if (from - start > MAX_BYTES) from = Math.max(from, size - CHUNK_BYTES);
  }
}
