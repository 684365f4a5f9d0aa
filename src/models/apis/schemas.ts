// Providers accept less of JSON Schema than tools use. The gateway still checks each call against the real schema.

import type { Setup } from "../../context/prompt.ts";
import { isObject, type JsonObject, referredTo } from "../json.ts";
import { memoise } from "../parts.ts";
import { apiName } from "./names.ts";
import OUTPUT_INSTRUCTIONS from "./output.md";

const MAX_DEPTH = 8;

/** The tools, with names and schemas that the model's provider accepts. */
export const toolsOf = (model: string, setup: Setup) => (model.includes("claude") ? toolsForClaude : plainTools)(setup);

const plainTools = memoise((setup: Setup) =>
  setup.tools.map(({ name, description, input }) => ({
    name: apiName(name),
    description,
    parameters: objectAtRoot(JSON.parse(JSON.stringify(input), toDraft2020)),
  })),
);

const toolsForClaude = memoise((setup: Setup) =>
  plainTools(setup).map((tool) => ({ ...tool, parameters: withPlainKeys(tool.parameters) })),
);

/** Anthropic refuses a property named like `$filter` or `ids[]`. As a pattern it says the same, and keeps its name. */
function withPlainKeys(schema: JsonObject): JsonObject {
  const properties = entriesOf(schema.properties);
  const plain = properties.filter(([name]) => /^[\w.-]{1,64}$/.test(name));
  if (plain.length === properties.length) return schema;
  const patterns = properties
    .filter((property) => !plain.includes(property))
    .map(([name, form]) => [`^${name.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&")}$`, form]);
  const patternProperties = Object.fromEntries([...entriesOf(schema.patternProperties), ...patterns]);
  return { ...schema, properties: Object.fromEntries(plain), patternProperties };
}

/** The schema also goes in the instructions, since not every server enforces it and none enforces all of it. */
export function instructionsOf({ instructions, options: { output } }: Setup): string {
  const shape = output ? `${OUTPUT_INSTRUCTIONS}${JSON.stringify(output)}` : "";
  return [instructions, shape].filter((piece) => piece.trim()).join("\n\n");
}

/** Providers refuse the tuples and bounds of drafts before 2020-12, and an array that does not describe its items. */
function toDraft2020(_key: string, value: unknown): unknown {
  if (!isObject(value)) return value;
  for (const [flag, bound] of [
    ["exclusiveMinimum", "minimum"],
    ["exclusiveMaximum", "maximum"],
  ] as const) {
    if (typeof value[flag] === "boolean") value[flag] = value[flag] ? value[bound] : undefined;
  }
  if (value.type !== "array") return value;
  if (!Array.isArray(value.items)) return { ...value, items: value.items ?? {} };
  const { items: prefixItems, additionalItems, ...rest } = value;
  return { ...rest, prefixItems, items: isObject(additionalItems) ? additionalItems : {} };
}

/** Flattens a union or a reference at the root into one object that accepts everything its branches do. */
function objectAtRoot(root: JsonObject): JsonObject {
  const { $schema, $ref, oneOf, anyOf, allOf, not, enum: values, const: value, ...rest } = root;
  if (!($ref || oneOf || anyOf || allOf)) return { ...rest, type: "object", properties: rest.properties ?? {} };
  const { properties, required } = flatten(root, root, new Map());
  const merged = [...properties].map(([name, forms]) => [name, forms.length > 1 ? { anyOf: forms } : forms[0]]);
  return { ...rest, type: "object", properties: Object.fromEntries(merged), required };
}

interface Shape {
  /** Each form that a property takes in some branch. */
  properties: Map<string, unknown[]>;
  required: unknown[];
}

/** `known` holds each schema's shape, which is empty while it is worked out, so references cannot multiply the work. */
function flatten(schema: unknown, root: JsonObject, known: Map<unknown, Shape>): Shape {
  const shape = known.get(schema) ?? { properties: new Map(), required: [] };
  if (!isObject(schema) || known.has(schema)) return shape;
  known.set(schema, shape);
  const within = (schemas: unknown[]) => schemas.map((one) => flatten(one, root, known));
  const all = within([...listOf(schema.allOf), referredTo(schema.$ref, root)]);
  const some = within([...listOf(schema.oneOf), ...listOf(schema.anyOf)]);

  const properties = new Map(entriesOf(schema.properties).map(([name, form]) => [name, [form]]));
  for (const [name, forms] of [...all, ...some].flatMap((one) => [...one.properties])) {
    const distinct = new Map([...(properties.get(name) ?? []), ...forms].map((form) => [JSON.stringify(form), form]));
    properties.set(name, [...distinct.values()]);
  }
  const common = some[0]?.required.filter((name) => some.every(({ required }) => required.includes(name))) ?? [];
  const required = [...new Set([...listOf(schema.required), ...all.flatMap((one) => one.required), ...common])];
  known.set(schema, { properties, required });
  return { properties, required };
}

const entriesOf = (value: unknown) => Object.entries(isObject(value) ? value : {});
const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);

/**
 * The output schema in the subset that providers can enforce: objects are closed, and bounds are left to the runtime.
 * It is `strict` if no property is optional. Undefined if the subset would reject a valid answer.
 */
export const enforceableOutput = memoise(({ options: { output } }: Setup) => {
  let fits = output?.type === "object";
  let strict = true;

  function close(schema: unknown, depth: number): JsonObject {
    const given = isObject(schema) ? schema : {};
    const { type, description, properties, items, additionalProperties } = given;
    const branches = listOf(given.anyOf ?? given.oneOf);
    const closed: JsonObject = { type, description, enum: "const" in given ? [given.const] : given.enum };
    if (depth > MAX_DEPTH || given.$ref || given.allOf || given.prefixItems || given.patternProperties) fits = false;
    if (branches.length > 0 ? type : !type) fits = false;
    if (!fits) return closed;
    if (branches.length > 0) closed.anyOf = branches.map((branch) => close(branch, depth + 1));
    if ([type].flat().includes("array")) closed.items = close(items, depth + 1);
    if (![type].flat().includes("object")) return closed;

    const entries = entriesOf(properties);
    const required = listOf(given.required);
    if (entries.length === 0 || additionalProperties) fits = false;
    if (entries.some(([name]) => !required.includes(name))) strict = false;
    closed.properties = Object.fromEntries(entries.map(([name, property]) => [name, close(property, depth + 1)]));
    return { ...closed, required, additionalProperties: false };
  }

  const schema = close(output, 0);
  return fits ? { schema, strict } : undefined;
});
