import { isObject, type JsonObject, parseJson, referredTo } from "../models/json.ts";

/** Schemas may refer to themselves, and text may hold JSON of any depth. */
const MAX_DEPTH = 32;

/**
 * Corrects common mistakes in a model's arguments: null for an absent one, and JSON sent as a string. A value changes
 * only if the schema rejects its type and accepts the parsed type.
 */
export function coerce(value: unknown, schema: unknown, root = schema, depth = 0): unknown {
  if (depth > MAX_DEPTH || typeof value === "number" || typeof value === "boolean") return value;
  const choices = choicesOf(schema, root);
  if (typeof value === "string") {
    if (accepts(choices, value)) return value;
    const parsed = parseJson(/^(True|False)$/.test(value) ? value.toLowerCase() : value);
    const exact = typeof parsed !== "number" || Math.abs(parsed) <= Number.MAX_SAFE_INTEGER;
    return parsed !== undefined && exact && accepts(choices, parsed) ? coerce(parsed, schema, root, depth + 1) : value;
  }
  const [only, ...others] = choices.filter((choice) => accepts([choice], value) && hasTagsOf(choice, value));
  if (!only || others.length) return value;
  if (Array.isArray(value)) {
    const tuple = [only.prefixItems, only.items].find(Array.isArray) ?? [];
    return value.map((item, index) => coerce(item, tuple[index] ?? only.items, root, depth + 1));
  }
  if (!isObject(value)) return value;
  const required: unknown[] = Array.isArray(only.required) ? only.required : [];
  const entries = Object.entries(value).flatMap(([key, item]) => {
    const inner = propertyOf(only, key) ?? (only.patternProperties ? undefined : only.additionalProperties);
    if (item === null && !required.includes(key) && !accepts(choicesOf(inner, root), null)) return [];
    return [[key, coerce(item, inner, root, depth + 1)]];
  });
  return Object.fromEntries(entries);
}

/** The alternatives that a schema allows, with references followed. An unrecognised schema accepts anything. */
function choicesOf(schema: unknown, root: unknown, depth = 0): JsonObject[] {
  if (!isObject(schema) || depth > 8) return [{}];
  if (schema.type) return [schema];
  const sole = Array.isArray(schema.allOf) && schema.allOf.length === 1 ? schema.allOf : undefined;
  const inner = schema.$ref ? [referredTo(schema.$ref, root)] : (schema.anyOf ?? schema.oneOf ?? sole);
  return Array.isArray(inner) ? inner.flatMap((one) => choicesOf(one, root, depth + 1)) : [schema];
}

/** Checks only the type. Validation checks the rest. */
function accepts(choices: JsonObject[], value: unknown): boolean {
  return choices.some((choice) => {
    const listed = "const" in choice ? [choice.const] : choice.enum;
    const types = choice.type
      ? ([] as unknown[]).concat(choice.type)
      : Array.isArray(listed)
        ? listed.map(typeOf)
        : undefined;
    if (!types || (value === null && choice.nullable === true)) return true;
    return types.includes(typeOf(value)) || (Number.isInteger(value) && types.includes("integer"));
  });
}

const typeOf = (value: unknown) => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value);

const propertyOf = ({ properties }: JsonObject, key: string) =>
  isObject(properties) && Object.hasOwn(properties, key) ? properties[key] : undefined;

/** In a discriminated union, constant properties tell which alternative is meant. */
function hasTagsOf(choice: JsonObject, value: unknown): boolean {
  return Object.entries(isObject(value) ? value : {}).every(([key, item]) => {
    const property = propertyOf(choice, key);
    return !isObject(property) || typeof property.const !== "string" || property.const === item;
  });
}
