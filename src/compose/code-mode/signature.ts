import { isObject, referredTo } from "../../models/json.ts";
import { type JsonSchema, jsonSchemaOf } from "../../tools/schema.ts";
import type { Tool } from "../../tools/tool.ts";

const MAX_DEPTH = 8;
/** Definitions that refer to each other would otherwise be spelt out along every path between them. */
const MAX_REFERENCES = 200;

/** A tool as a TypeScript method, which takes a model far fewer tokens to read than its JSON Schema. */
export function signatureOf({ name, description, input }: Pick<Tool, "name" | "description" | "input">): string {
  const schema = jsonSchemaOf(input, name);
  return `${comment(description, "\n")}${key(name)}(input: ${typeOf(schema, referenceResolver(schema), [])})`;
}

const key = (name: string) => (/^[A-Za-z_$][\w$]*$/.test(name) ? name : JSON.stringify(name));

const comment = (text: unknown, after: string) =>
  typeof text === "string" && text ? `/** ${text.replaceAll("*/", "* /")} */${after}` : "";

function referenceResolver(root: JsonSchema) {
  let followed = 0;
  return (reference: string) => (++followed > MAX_REFERENCES ? undefined : referredTo(reference, root));
}

/** `within` holds the enclosing schemas, to stop at a recursive reference. */
function typeOf(schema: unknown, follow: (reference: string) => unknown, within: readonly JsonSchema[]): string {
  if (!isObject(schema) || within.includes(schema) || within.length > MAX_DEPTH) return "unknown";
  const inner = (part: unknown) => typeOf(part, follow, [...within, schema]);
  const { $ref, type, allOf, anyOf = schema.oneOf, items, prefixItems } = schema;
  if (typeof $ref === "string") return inner(follow($ref));
  if ("const" in schema) return JSON.stringify(schema.const);
  if (Array.isArray(schema.enum)) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (isObject(schema.properties)) return objectOf(schema.properties, schema.required, inner);
  if (Array.isArray(anyOf)) return anyOf.map(inner).join(" | ");
  if (Array.isArray(allOf)) return allOf.map((part) => `(${inner(part)})`).join(" & ");
  if (Array.isArray(prefixItems)) return `[${prefixItems.map(inner).join(", ")}]`;
  const named = (type: unknown) => {
    if (type === "array") return `Array<${inner(items)}>`;
    if (type === "object") return `Record<string, ${inner(schema.additionalProperties)}>`;
    return type === "integer" ? "number" : typeof type === "string" ? type : "unknown";
  };
  return [type].flat().map(named).join(" | ");
}

function objectOf(properties: JsonSchema, required: unknown, inner: (schema: unknown) => string): string {
  const fields = Object.entries(properties).map(([name, schema]) => {
    const mark = Array.isArray(required) && required.includes(name) ? "" : "?";
    return `${comment(isObject(schema) && schema.description, " ")}${key(name)}${mark}: ${inner(schema)}`;
  });
  return fields.length ? `{ ${fields.join("; ")} }` : "{}";
}
