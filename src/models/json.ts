export type JsonObject = Record<string, unknown>;

export const isObject = (value: unknown): value is JsonObject =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** JSON with no lone surrogate, which providers refuse even when it is escaped. */
export function serialise(value: unknown): string {
  const text = JSON.stringify(value);
  if (!text.includes("\\ud")) return text;
  return text.replace(/\\\\|\\ud[89a-f]../g, (found) => (found.length === 2 ? found : "\ufffd"));
}

/** What a JSON Schema's `$ref` points to, if that is within the schema. */
export function referredTo(reference: unknown, root: unknown): unknown {
  if (typeof reference !== "string" || !/^#(\/|$)/.test(reference)) return undefined;
  const keys = reference
    .split("/")
    .slice(1)
    .map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));
  return keys.reduce((at, key) => (Object.hasOwn(Object(at), key) ? Object(at)[key] : undefined), root);
}
