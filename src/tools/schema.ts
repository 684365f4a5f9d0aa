import { Validator } from "@cfworker/json-schema";
import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { messageOf, PerdureError } from "../core/errors.ts";

export type JsonSchema = Record<string, unknown>;

/** Any Standard Schema that can describe itself, such as Zod's, or plain JSON Schema. */
export type Schema = StandardSchemaV1 | JsonSchema;

export type InputOf<S> = S extends StandardSchemaV1 ? StandardSchemaV1.InferInput<S> : Record<string, unknown>;
export type OutputOf<S> = S extends StandardSchemaV1 ? StandardSchemaV1.InferOutput<S> : Record<string, unknown>;

export type Parsed = { value: unknown; faults?: undefined } | { value?: undefined; faults: string };

const MAX_FAULTS = 8;
const validators = new WeakMap<JsonSchema, Validator>();

const isStandard = (schema: Schema): schema is StandardSchemaV1 => "~standard" in schema;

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

/** Checks a value, and lists what is wrong with it in words that a model can act on. */
export async function parse(schema: Schema | undefined, value: unknown): Promise<Parsed> {
  if (!schema) return { value };
  if (isStandard(schema)) {
    const result = await schema["~standard"].validate(value);
    if (!result.issues) return { value: result.value };
    const keyOf = (segment: PropertyKey | { key: PropertyKey }) =>
      typeof segment === "object" ? segment.key : segment;
    return listFaults(result.issues.map(({ path = [], message }) => [path.map(keyOf).join("."), message]));
  }
  if (value === undefined) return { faults: "- A value is required." };
  let validator = validators.get(schema);
  if (!validator) {
    // The validator marks up the schema that it is given.
    const draft = String(schema.$schema).includes("draft-07") ? "7" : "2020-12";
    validator = new Validator(structuredClone(schema), draft, false);
    validators.set(schema, validator);
  }
  const { valid, errors } = validator.validate(value);
  if (valid) return { value };
  const leaves = errors.filter(({ keyword }) => !["properties", "items", "false", "$ref"].includes(keyword));
  const shown = leaves.length ? leaves : errors;
  return listFaults(
    shown.map(({ instanceLocation, error }) => [instanceLocation.slice(2).replaceAll("/", "."), error]),
  );
}

function listFaults(faults: [path: string, message: string][]): Parsed {
  const lines = faults.slice(0, MAX_FAULTS).map(([path, message]) => `- ${path ? `${path}: ` : ""}${message}`);
  return { faults: lines.join("\n") };
}
