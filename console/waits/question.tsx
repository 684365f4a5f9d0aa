import { useState } from "preact/hooks";
import { parse } from "../../src/tools/schema.ts";
import { SideBySide } from "../changes/attempts.tsx";
import { Problem } from "../parts/states.tsx";
import type { FormProps } from "./answering.ts";
import { Field, type FormField, filledIn, labelsOf } from "./field.tsx";

/** The name of the one field of a question whose answer is no object. */
const ANSWER = "answer";

export function Question({ wait, answer }: FormProps) {
  const { question, form, check } = Object(wait.input);
  const choices: unknown[] = [Array.isArray(form) ? form : (form?.choices ?? [])].flat();
  const schema = choices.length || typeof form !== "object" || !form ? { type: "string" } : form;
  const fields = choices.length && check !== false ? [] : fieldsOf(schema);
  const labels = labelsOf(choices);
  const [errors, setErrors] = useState<Map<string, string>>();

  async function submit(event: SubmitEvent & { currentTarget: HTMLFormElement }) {
    event.preventDefault();
    const element = event.currentTarget;
    const { value, errors } = await checked(element, schema, fields);
    setErrors(errors);
    const wrong = fields.find(({ name }) => errors.has(name));
    if (wrong) controlOf(element, wrong).focus();
    if (!errors.size) answer?.("answers", { value });
  }
  return (
    <form onSubmit={submit} noValidate>
      <h2 class="verbatim">{String(question)}</h2>
      {Array.isArray(form?.columns) && (
        <SideBySide
          columns={form.columns.map(Object).map(({ title, diff }: Record<string, unknown>) => ({
            title: String(title ?? ""),
            patch: String(diff ?? ""),
          }))}
        />
      )}
      {!answer && choices.length > 0 && <p>One of: {labels.join("; ")}</p>}
      {answer && (
        <>
          {fields.map((field) => (
            <Field key={field.name} field={field} error={errors?.get(field.name)} />
          ))}
          {errors?.has("") && <Problem error={{ message: errors.get("") ?? "" }} />}
          <div class="actions">
            {fields.length > 0 && (
              <button type="submit" class="primary">
                Answer
              </button>
            )}
            {choices.map((value, at) => (
              <button key={at} type="button" onClick={() => answer("answers", { value })}>
                {labels[at]}
              </button>
            ))}
            <button type="button" class="decline" onClick={() => answer("approvals", { decision: "deny" })}>
              Decline
            </button>
          </div>
        </>
      )}
    </form>
  );
}

type Schema = Record<string, unknown>;

const hasFields = ({ properties }: Schema) => Object.keys(Object(properties)).length > 0;

function fieldsOf(schema: Schema): FormField[] {
  if (!hasFields(schema)) {
    // A form with no fields only asks for consent, and `{}` gives it.
    const preset = schema.properties ? { default: {} } : {};
    return [{ name: ANSWER, property: { title: "Your answer", ...preset, ...schema }, required: true }];
  }
  return Object.entries(Object(schema.properties)).map(([name, property]) => ({
    name,
    property: Object(property),
    required: [schema.required].flat().includes(name),
  }));
}

const controlOf = (form: HTMLFormElement, { name }: FormField) => form.elements.namedItem(name) as HTMLInputElement;

/** The answer, and what is wrong with each field, as the server would judge it. An error of no field is under `""`. */
async function checked(form: HTMLFormElement, schema: Schema, fields: FormField[]) {
  const data = new FormData(form);
  const errors = new Map<string, string>();
  const filled = fields.flatMap((field) => {
    const value = filledIn(data.getAll(field.name), field.property);
    if (controlOf(form, field).validity.badInput) errors.set(field.name, "Give a number.");
    else if (value === undefined && field.required) errors.set(field.name, "Fill this in.");
    return value === undefined ? [] : [[field.name, value] as const];
  });
  const value = hasFields(schema) ? Object.fromEntries(filled) : filled[0]?.[1];
  // A schema that cannot be used here is left to whoever asked.
  const found = await parse(schema, value).catch(() => undefined);
  for (const line of found?.issues?.split("\n") ?? []) {
    const [, path = "", message = ""] = /^- (?:(\S+): )?(.*)/.exec(line) ?? [];
    const first = decodeURI(path).split(".")[0];
    const name = hasFields(schema) ? (fields.find(({ name }) => name === first)?.name ?? "") : ANSWER;
    if (!errors.has(name) && (name || !errors.size)) errors.set(name, message);
  }
  return { value, errors };
}
