import { type JsonSchema, jsonSchemaOf } from "../../tools/schema.ts";
import type { Tool } from "../../tools/tool.ts";

const MAX_DEPTH = 8;

/** A tool as a TypeScript method, which takes a model far fewer tokens to read than its JSON Schema. */
export function signatureOf({ name, description, input }: Pick<Tool, "name" | "description" | "input">): string {
  const schema = jsonSchemaOf(input, name);
  return `${comment(description, "\n")}${key(name)}(input: ${typeOf(schema, schema, [])})`;
}

const key = (name: string) => (/^[A-Za-z_$][\w$]*$/.test(name) ? name : JSON.stringify(name));

const comment = (text: unknown, after: string) =>
  typeof text === "string" && text ? `/** ${text.replaceAll("*/", "* /")} */${after}` : "";

const isSchema = (value: unknown): value is JsonSchema => typeof value === "object" && value !== null;

/** `within` holds the schemas that enclose this one, so one that refers to itself comes to an end. */
function typeOf(schema: unknown, root: JsonSchema, within: readonly JsonSchema[]): string {
  if (!isSchema(schema) || within.includes(schema) || within.length > MAX_DEPTH) return "unknown";
  const inner = (part: unknown) => typeOf(part, root, [...within, schema]);
  const { $ref, type, allOf, anyOf = schema.oneOf, items, prefixItems } = schema;
  if (typeof $ref === "string") return inner(referredTo($ref, root));
  if ("const" in schema) return JSON.stringify(schema.const);
  if (Array.isArray(schema.enum)) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (isSchema(schema.properties)) return objectOf(schema.properties, schema.required, inner);
  if (Array.isArray(anyOf)) return anyOf.map(inner).join(" | ");
  if (Array.isArray(allOf)) return allOf.map((part) => `(${inner(part)})`).join(" & ");
  if (Array.isArray(prefixItems)) return `[${prefixItems.map(inner).join(", ")}]`;
  const named = (type: unknown) => {
    if (type === "array") return `Array<${inner(items)}>`;
    if (type === "object") return `Record<string, ${inner(schema.additionalProperties)}>`;
    return type === "integer" ? "number" : String(type ?? "unknown");
  };
  return [type].flat().map(named).join(" | ");
}

function referredTo(reference: string, root: JsonSchema): unknown {
  const [, ...path] = reference.split("/");
  return path.reduce<unknown>((at, name) => (isSchema(at) ? at[name] : undefined), root);
}

function objectOf(properties: JsonSchema, required: unknown, inner: (schema: unknown) => string): string {
  const fields = Object.entries(properties).map(([name, schema]) => {
    const mark = Array.isArray(required) && required.includes(name) ? "" : "?";
    return `${comment(isSchema(schema) && schema.description, " ")}${key(name)}${mark}: ${inner(schema)}`;
  });
  return fields.length ? `{ ${fields.join("; ")} }` : "{}";
}
