import type { Part } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";

const FORMS = {
  text: '{ type: "text", text }',
  image: '{ type: "image", mediaType: "image/png", data }, where data is base64 and not a URL',
  json: '{ type: "json", value }',
  detail: '{ type: "detail", kind, value }',
};

function hasItsForm(part: Part): boolean {
  if (part.type === "text") return typeof part.text === "string";
  if (part.type === "detail") return typeof part.kind === "string";
  if (part.type !== "image") return "value" in part;
  return typeof part.mediaType === "string" && typeof part.data === "string" && !/[^\w+/=\s-]/.test(part.data);
}

/** Refuses a part of a message or a result that the model would not get as it was meant. */
export function checkParts(parts: readonly Part[], owner: "message" | "result"): void {
  for (const [index, part] of parts.entries()) {
    const refuse = (problem: string) =>
      new PerdureError(`invalid-${owner}`, `Part ${index + 1} of the ${owner} ${problem}.`);
    const form = Object.entries(FORMS).find(([type]) => type === part?.type)?.[1];
    if (!form) {
      const given = typeof part?.type === "string" ? `the unknown type "${part.type}"` : "no type";
      throw refuse(`has ${given}. Use ${FORMS.text} or ${FORMS.image}`);
    }
    if (!hasItsForm(part)) throw refuse(`is malformed. Use ${form}`);
  }
}
