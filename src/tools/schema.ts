import { Validator } from "@cfworker/json-schema";
import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { messageOf, PerdureError } from "../core/errors.ts";
import { STRICT, suggestName } from "../core/options.ts";
import { normalisePatterns } from "./patterns.ts";

export type JsonSchema = Record<string, unknown>;

/** Any Standard Schema that can describe itself, such as Zod's, or plain JSON Schema. */
export type Schema = StandardSchemaV1 | JsonSchema;

/** A schema reduced to its types, so that they survive a spread. The property is never set. */
export type Typed<Input, Output> = Schema & { readonly "~types": { input: Input; output: Output } };

/** Assignable to and from every context type. */
// biome-ignore lint/suspicious/noExplicitAny: nothing else is assignable both ways
export type AnyContext = any;

/** What the schema gives, or `unknown` without one. */
export type ParsedBy<S> = S extends Schema ? OutputOf<S> : unknown;

export type InputOf<S> =
  S extends Typed<infer Input, unknown>
    ? Input
    : S extends StandardSchemaV1
      ? StandardSchemaV1.InferInput<S>
      : Record<string, unknown>;
export type OutputOf<S> =
  S extends Typed<unknown, infer Output>
    ? Output
    : S extends StandardSchemaV1
      ? StandardSchemaV1.InferOutput<S>
      : Record<string, unknown>;

export type Parsed = { value: unknown; issues?: undefined } | { value?: undefined; issues: string };

/** The key of a function to await before the schema's JSON form is available. */
export const LOAD: symbol = Symbol.for("perdure.load-schema");

const MAX_ISSUES = 8;
const validators = new WeakMap<JsonSchema, Validator>();

export const isStandard = (schema: Schema): schema is StandardSchemaV1 => "~standard" in schema;

const ROOT_KEYWORDS = [
  "type",
  "properties",
  "$ref",
  "anyOf",
  "oneOf",
  "allOf",
  "enum",
  "const",
  "additionalProperties",
];
const checked = new WeakSet<Schema>();

/** Refuses a schema whose fields a model could not be shown. */
export function checkSchema(schema: Schema | undefined, owner: string): void {
  if (schema === undefined || checked.has(schema)) return;
  const refuse = (problem: string) =>
    new PerdureError("invalid-schema", `The schema of ${owner} cannot be shown to a model: ${problem}.`);
  const remedy = "Use Zod 4.2 or later, another library that implements Standard JSON Schema, or plain JSON Schema";
  if (Object(schema) !== schema) throw refuse(`it is not an object. ${remedy}`);
  if (isStandard(schema)) {
    const { vendor } = schema["~standard"];
    if (!("jsonSchema" in schema["~standard"])) throw refuse(`this ${vendor} schema has no JSON form. ${remedy}`);
    jsonSchemaOf(schema, owner);
  } else if (!isJson(schema)) {
    throw refuse(
      `it holds objects that are not JSON. Wrap a library's fields in its object type, as in z.object({ ... }). ${remedy}`,
    );
  } else if (Object.keys(schema).length && !ROOT_KEYWORDS.some((keyword) => keyword in schema)) {
    throw refuse('it is not JSON Schema. Write it as { type: "object", properties: { ... } }');
  }
  checked.add(schema);
}

function isJson(value: unknown, within: unknown[] = []): boolean {
  if (typeof value !== "object" || value === null) return typeof value !== "function";
  if (within.includes(value) || "~standard" in value) return false;
  return Object.values(value).every((inner) => isJson(inner, [...within, value]));
}

/** The schema as a model is shown it. `owner` names it in the error, if it cannot be shown. */
export function jsonSchemaOf(schema: Schema | undefined, owner: string): JsonSchema {
  if (!schema) return { type: "object", properties: {} };
  if (!isStandard(schema)) return schema;
  try {
    const { jsonSchema } = schema["~standard"] as Partial<StandardJSONSchemaV1.Props>;
    if (!jsonSchema) return { type: "object" };
    const { $schema: _, ...converted } = jsonSchema.input({ target: "draft-2020-12" });
    return converted;
  } catch (error) {
    const remedy = "Use only types that JSON has, or give plain JSON Schema.";
    throw new PerdureError("invalid-schema", `The schema of ${owner} has no JSON form: ${messageOf(error)}. ${remedy}`);
  }
}

/** Validates a value, and lists the issues in a form that a model can act on. */
export async function parse(schema: Schema | undefined, value: unknown): Promise<Parsed> {
  if (!schema) return { value };
  if (isStandard(schema)) {
    const result = await schema["~standard"].validate(value);
    if (!result.issues) return { value: result.value };
    const keyOf = (segment: PropertyKey | { key: PropertyKey }) =>
      typeof segment === "object" ? segment.key : segment;
    return formatIssues(result.issues.map(({ path = [], message }) => [path.map(keyOf).join("."), message]));
  }
  if (value === undefined) return { issues: "- A value is required." };
  const unknown = STRICT in schema ? unknownProperties(schema, value) : [];
  if (unknown.length) return formatIssues(unknown);
  let validator = validators.get(schema);
  if (!validator) {
    // The validator mutates the schema that it is given.
    const draft = String(schema.$schema).includes("draft-07") ? "7" : "2020-12";
    validator = new Validator(normalisePatterns(structuredClone(schema)), draft, false);
    validators.set(schema, validator);
  }
  const { valid, errors } = validator.validate(value);
  if (valid) return { value };
  const leaves = errors.filter(({ keyword }) => !["properties", "items", "false", "$ref"].includes(keyword));
  const shown = leaves.length ? leaves : errors;
  return formatIssues(
    shown.map(({ instanceLocation, error }) => [instanceLocation.slice(2).replaceAll("/", "."), error]),
  );
}

function unknownProperties(schema: JsonSchema, value: unknown, path: string[] = []): [string, string][] {
  const { properties, items } = schema as { properties?: Record<string, JsonSchema>; items?: JsonSchema };
  if (typeof value !== "object" || value === null) return [];
  return Object.entries(value).flatMap(([name, inner]): [string, string][] => {
    const listed = Array.isArray(value) ? items : properties && Object.hasOwn(properties, name) && properties[name];
    if (listed) return unknownProperties(listed, inner, [...path, name]);
    if (!properties || Array.isArray(value)) return [];
    const known = Object.keys(properties);
    return [[path.join("."), `There is no argument "${name.slice(0, 100)}". ${suggestName(name, known)}`]];
  });
}

function formatIssues(issues: [path: string, message: string][]): Parsed {
  const lines = issues.slice(0, MAX_ISSUES).map(([path, message]) => `- ${path ? `${path}: ` : ""}${message}`);
  return { issues: lines.join("\n") };
}
