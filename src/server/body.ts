import type { IncomingMessage } from "node:http";
import type { z } from "zod";
import { messageOf, PerdureError } from "../core/errors.ts";
import { parse } from "../tools/schema.ts";

/** The limit on a request's body, and on a WebSocket message. */
export const MAX_BYTES = 10 * 1024 * 1024;
const MAX_DEPTH = 64;
/** Array elements and object properties, in all. */
const MAX_ITEMS = 250_000;

/** Reads no further than the limit, whatever length was declared. */
export async function readBytes(request: Request): Promise<Buffer> {
  const tooLarge = () =>
    new PerdureError("too-large", `The body is over ${MAX_BYTES} bytes. Send less, or name a file in the workspace.`);
  if (Number(request.headers.get("content-length")) > MAX_BYTES) throw tooLarge();
  if (request.bodyUsed) {
    throw new PerdureError(
      "invalid-request",
      "The server's own code has already read the body. Pass on request.clone().",
    );
  }
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of request.body?.values({ preventCancel: true }) ?? []) {
    size += chunk.length;
    if (size > MAX_BYTES) throw tooLarge();
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Middleware such as `express.json()` reads the stream and leaves a `body`. Hono's adapter takes a `rawBody` instead. */
export function restoreBody(request: IncomingMessage & { body?: unknown; rawBody?: unknown }): void {
  const { body, rawBody, readableEnded, headers } = request;
  if (!readableEnded || Buffer.isBuffer(rawBody)) return;
  const read = rawBody ?? body;
  if (typeof read === "string" || Buffer.isBuffer(read)) request.rawBody = Buffer.from(read);
  else if (headers["content-type"]?.includes("json")) request.rawBody = Buffer.from(JSON.stringify(read) ?? "");
  else if (read) request.rawBody = Buffer.from(new URLSearchParams(read as Record<string, string>).toString());
}

/** An empty body stands for `{}`. */
export function parseJson(bytes: Uint8Array): unknown {
  checkShape(bytes);
  try {
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes) || "{}");
  } catch (error) {
    throw new PerdureError("invalid-json", `The body is not JSON in UTF-8: ${messageOf(error)}.`);
  }
}

/** Counted before parsing, since it is building the values that costs. */
function checkShape(bytes: Uint8Array): void {
  let depth = 0;
  let items = 0;
  let quoted = false;
  for (let at = 0; at < bytes.length && depth <= MAX_DEPTH && items <= MAX_ITEMS; at++) {
    const character = String.fromCharCode(bytes[at] ?? 0);
    if (character === "\\") at++;
    else if (character === '"') quoted = !quoted;
    else if (quoted) continue;
    else if (character === ",") items++;
    else if (character === "]" || character === "}") depth--;
    else if (character === "[" || character === "{") {
      depth++;
      // Its first item has no comma. An empty one costs as much to build.
      items++;
    }
  }
  if (depth > MAX_DEPTH) {
    throw new PerdureError("too-deep", `The body nests over ${MAX_DEPTH} levels deep. Send something flatter.`);
  }
  if (items > MAX_ITEMS) {
    throw new PerdureError(
      "too-large",
      `The body has over ${MAX_ITEMS} items and properties. Send it in several parts.`,
    );
  }
}

/** `what` names the value in the error, as in "The body". */
export async function check<T>(schema: z.ZodType<T>, value: unknown, what: string): Promise<T> {
  const parsed = await parse(schema, value);
  if (parsed.issues === undefined) return parsed.value as T;
  throw new PerdureError("invalid-request", `${what} is invalid:\n${parsed.issues.slice(0, 2000)}`);
}
