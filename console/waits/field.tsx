// One field of a question's form. Its schema is a tool's or an MCP server's, so it may have any shape.

import { useId } from "preact/hooks";
import { visible } from "../format.ts";

interface Property {
  type?: unknown;
  title?: unknown;
  description?: unknown;
  default?: unknown;
  minimum?: unknown;
  maximum?: unknown;
  enum?: unknown;
  enumNames?: unknown;
  oneOf?: unknown;
  anyOf?: unknown;
  items?: unknown;
}

export interface FormField {
  name: string;
  property: Property;
  required: boolean;
}

/** A name for each choice. An object goes by its label, unless another has the same. */
export function labelsOf(choices: unknown[]): string[] {
  const short = choices.map((choice) => {
    const { label, title = label, name = title } = Object(choice);
    return typeof name === "string" && name ? name : spelledOut(choice);
  });
  const isShared = (label: string) => short.indexOf(label) !== short.lastIndexOf(label);
  return short.map((label, at) => visible(isShared(label) ? spelledOut(choices[at]) : label));
}

const inline = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value));

function spelledOut(value: unknown): string {
  if (value?.constructor !== Object) return inline(value);
  return Object.entries(value)
    .map(([name, inner]) => `${name}: ${inline(inner)}`)
    .join(", ");
}

/** The choices, in each of the ways that MCP writes them. */
function optionsOf(property: Property): { value: unknown; label: string }[] {
  const { enum: plain, enumNames, oneOf, anyOf = oneOf }: Property = Object(property.items ?? property);
  const titled = Array.isArray(anyOf) ? anyOf.map(Object).filter((one) => "const" in one) : [];
  const values: unknown[] = Array.isArray(plain) ? plain : titled.map((one) => one.const);
  return labelsOf(values).map((label, at) => ({
    value: values[at],
    label: String(Object(enumNames)[at] ?? titled[at]?.title ?? label),
  }));
}

/** Of a field that may also be null, its other type. */
function typeOf({ type, anyOf }: Property): unknown {
  const types = Array.isArray(anyOf) ? anyOf.map((one) => Object(one).type) : [];
  return [type, ...types].flat().find((one) => one && one !== "null");
}

const isNumber = (type: unknown) => type === "number" || type === "integer";

function rangeOf({ minimum, maximum }: Property): string {
  // Zod gives every integer the bounds of a safe one.
  const [least, most] = [minimum, maximum].map((bound) => Math.abs(Number(bound)) < Number.MAX_SAFE_INTEGER);
  if (least && most) return `From ${minimum} to ${maximum}`;
  return least ? `At least ${minimum}` : most ? `At most ${maximum}` : "";
}

export function Field({ field: { name, property, required }, error }: { field: FormField; error?: string }) {
  const { title = name, description, default: preset } = property;
  const type = typeOf(property);
  const options = optionsOf(property);
  const id = useId();
  const hint = typeof description === "string" && <small>{description}</small>;
  const shared = { name, "aria-invalid": error !== undefined, "aria-describedby": error && id };
  const presets = [preset ?? []].flat().map(inline);
  return (
    <div class="field">
      {type === "boolean" ? (
        <label class="tick">
          <input {...shared} type="checkbox" defaultChecked={preset === true} /> {String(title)} {hint}
        </label>
      ) : (
        // biome-ignore lint/a11y/noLabelWithoutControl: either branch is its control
        <label>
          {String(title)} {hint}
          {options.length ? (
            <select {...shared} required={required} multiple={type === "array"}>
              {type !== "array" && <option />}
              {options.map(({ value, label }, at) => (
                <option value={at} selected={presets.includes(inline(value))}>
                  {label}
                </option>
              ))}
            </select>
          ) : (
            <input
              {...shared}
              type={isNumber(type) ? "number" : "text"}
              step={type === "integer" ? 1 : "any"}
              required={required}
              defaultValue={presets.join(", ")}
              placeholder={type === "array" ? "Separated by commas" : type === "object" ? "JSON" : rangeOf(property)}
            />
          )}
        </label>
      )}
      {error && (
        <small id={id} class="bad" role="alert">
          {error}
        </small>
      )}
    </div>
  );
}

/** What was filled in, as the schema's type. Spaces alone are nothing. */
export function filledIn(given: FormDataEntryValue[], property: Property): unknown {
  const type = typeOf(property);
  if (type === "boolean") return given.length > 0;
  const text = String(given[0] ?? "");
  if (!text.trim()) return undefined;
  const chosen = optionsOf(property).flatMap(({ value }, at) => (given.includes(`${at}`) ? [value] : []));
  if (chosen.length) return type === "array" ? chosen : chosen[0];
  if (type !== "array") return typed(text, type);
  const list = typed(text, type);
  if (Array.isArray(list)) return list;
  const items = text.split(",").flatMap((item) => item.trim() || []);
  return items.map((item) => typed(item, typeOf(Object(property.items))));
}

/** What cannot be read as its type stays text, and the form's check says so. */
function typed(text: string, type: unknown): unknown {
  if (type === undefined || type === "string") return text;
  if (isNumber(type) && Number.isFinite(Number(text))) return Number(text);
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
