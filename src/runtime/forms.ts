import { PerdureError } from "../core/errors.ts";
import type { Waiting } from "../core/events.ts";
import { parseJson } from "../models/json.ts";
import { isStandard, type JsonSchema, jsonSchemaOf, parse, type Schema } from "../tools/schema.ts";

/** A question's form as plain JSON, so that any process can validate an answer. */
export const loggedForm = (form: unknown): unknown =>
  isStandard(Object(form)) ? jsonSchemaOf(form as Schema, "the form") : form;

/** Parses an answer with the form's Standard Schema, which may have refinements that its JSON form lacks. */
export function parsedAnswer(form: unknown, answer: unknown): unknown {
  const result = Object(form)["~standard"].validate(answer);
  if ("then" in result) throw new PerdureError("invalid-step", "The schema of a form cannot be asynchronous.");
  if (!result.issues) return result.value;
  throw new PerdureError("invalid-answer", `The answer does not fit the form: ${result.issues[0]?.message}`);
}

/** Validates an answer against the question's form. A string that does not fit is also tried as JSON. */
export async function checkedAnswer({ input }: Waiting, answer: unknown): Promise<unknown> {
  const { form, check } = Object(input);
  if (check === false) return answer;
  if (typeof form !== "object" || form === null) return notBlank({}, answer);
  const choices = Array.isArray(form) ? form : form.choices;
  const schema = Array.isArray(choices) ? { enum: choices } : form;
  const { issues } = await parse(schema, answer === undefined ? undefined : JSON.parse(JSON.stringify(answer)));
  if (issues === undefined) return notBlank(schema, answer);
  const meant = typeof answer === "string" ? parseJson(answer) : undefined;
  if (meant !== undefined && (await parse(schema, meant)).issues === undefined) return meant;
  throw new PerdureError("invalid-answer", `The answer does not fit the form, and the question stays open:\n${issues}`);
}

/** A schema takes spaces for text. Unless they are one of its choices, they are a slip of the hand. */
function notBlank(schema: JsonSchema, answer: unknown): unknown {
  const isBlank = (field: unknown, value: unknown) =>
    typeof value === "string" && /^\s+$/.test(value) && !["enum", "const", "oneOf"].some((key) => key in Object(field));
  const required: string[] = Array.isArray(schema.required) ? schema.required : [];
  const blank = required.find((name) => isBlank(Object(schema.properties)[name], Object(answer)[name]));
  if (blank === undefined && !isBlank(schema, answer)) return answer;
  const subject = blank === undefined ? "The answer" : `The answer's "${blank}"`;
  throw new PerdureError("invalid-answer", `${subject} is only spaces, so the question stays open. Give some text.`);
}
