// One field of a question's form. Its schema is a tool's or an MCP server's, so it may have any shape.

export interface Property {
  type?: string;
  title?: unknown;
  description?: unknown;
  default?: unknown;
  enum?: unknown;
  enumNames?: unknown;
  oneOf?: unknown;
  anyOf?: unknown;
  items?: unknown;
}

/** The choices, in each of the ways that MCP writes them. */
function optionsOf(property: Property): { value: unknown; label: string }[] {
  const { enum: plain, enumNames, oneOf, anyOf = oneOf }: Property = Object(property.items ?? property);
  if (Array.isArray(plain)) return plain.map((value, at) => ({ value, label: String(Object(enumNames)[at] ?? value) }));
  const titled = Array.isArray(anyOf) ? anyOf.map(Object).filter((one) => "const" in one) : [];
  return titled.map((one) => ({ value: one.const, label: String(one.title ?? one.const) }));
}

export function Field({ name, property, required }: { name: string; property: Property; required: boolean }) {
  const { type, title = name, description, default: preset } = property;
  const options = optionsOf(property);
  const hint = typeof description === "string" && <small>{description}</small>;
  if (type === "boolean")
    return (
      <label class="tick">
        <input type="checkbox" name={name} defaultChecked={preset === true} /> {String(title)} {hint}
      </label>
    );
  return (
    // biome-ignore lint/a11y/noLabelWithoutControl: either branch is its control
    <label>
      {String(title)} {hint}
      {options.length ? (
        <select name={name} required={required} multiple={type === "array"}>
          {type !== "array" && <option />}
          {options.map(({ value, label }, at) => (
            <option value={at} selected={[preset].flat().includes(value)}>
              {label}
            </option>
          ))}
        </select>
      ) : (
        <input
          name={name}
          type={isNumber(property) ? "number" : "text"}
          step={type === "integer" ? 1 : "any"}
          required={required}
          defaultValue={[preset ?? []].flat().join(", ")}
          placeholder={type === "array" ? "Separated by commas" : undefined}
        />
      )}
    </label>
  );
}

const isNumber = ({ type }: Property) => type === "number" || type === "integer";

/** What was filled in, as the schema's type. */
export function typed(given: FormDataEntryValue[], property: Property): unknown {
  const [first] = given;
  if (property.type === "boolean") return first !== undefined;
  if (!first) return undefined;
  const chosen = optionsOf(property).flatMap(({ value }, at) => (given.includes(`${at}`) ? [value] : []));
  if (property.type === "array") return chosen.length ? chosen : String(first).split(/\s*,\s*/);
  if (chosen.length) return chosen[0];
  return isNumber(property) ? Number(first) : first;
}
