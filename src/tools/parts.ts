import { isContextPart, type Part, type PartInput } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";

const FORMS = {
  text: '{ type: "text", text }',
  image: '{ type: "image", mediaType: "image/png", data }, where data is base64 or bytes and not a URL',
  file: '{ type: "file", mediaType: "application/pdf", data, name }, where data is base64 or bytes and not a URL',
  json: '{ type: "json", value }',
  detail: '{ type: "detail", kind, value }',
};

/** Base64 as providers take it: with no line ends, and in the standard alphabet. */
function base64Of(data: unknown): string | undefined {
  if (data instanceof ArrayBuffer) return Buffer.from(data).toString("base64");
  if (ArrayBuffer.isView(data)) return Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64");
  if (typeof data !== "string") return undefined;
  const bare = data.replace(/^data:[^,]{0,200};base64,/i, "");
  if (/[^\w+/=\s-]/.test(bare)) return undefined;
  return /[\s_-]/.test(bare) ? Buffer.from(bare, "base64").toString("base64") : bare;
}

const isTextDataUrl = (data: unknown) => typeof data === "string" && /^data:(?![^,]{0,200};base64,)/i.test(data);

/** The part as it is logged, unless it is malformed. */
function loggedForm(part: PartInput): Part | undefined {
  if (part.type === "text") return typeof part.text === "string" ? part : undefined;
  if (part.type === "detail") return typeof part.kind === "string" && !isContextPart(part) ? part : undefined;
  if (part.type !== "image" && part.type !== "file") return "value" in part ? part : undefined;
  const data = base64Of(part.data);
  const mediaType = /^([\w.+-]{1,100}\/[\w.+-]{1,100})\s*(;|$)/.exec(part.mediaType)?.[1]?.toLowerCase();
  if (data === undefined || !mediaType) return undefined;
  if (part.type === "image" || /^image\/(?!svg)/.test(mediaType)) return { type: "image", mediaType, data };
  if (part.name !== undefined && typeof part.name !== "string") return undefined;
  const name = part.name
    ?.replace(/\p{Cc}/gu, " ")
    .slice(0, 255)
    .toWellFormed();
  return { type: "file", mediaType, ...(name && { name }), data };
}

/** Validates and normalises the parts of a message or a result. Throws for a malformed one. */
export function checkedParts(parts: readonly PartInput[], owner: "message" | "result"): Part[] {
  return parts.map((part, index) => {
    const refuse = (problem: string) =>
      new PerdureError(`invalid-${owner}`, `Part ${index + 1} of the ${owner} ${problem}.`);
    const form = Object.entries(FORMS).find(([type]) => type === part?.type)?.[1];
    if (!form) {
      const given = typeof part?.type === "string" ? `the unknown type "${part.type}"` : "no type";
      throw refuse(`has ${given}. Use ${FORMS.text} or ${FORMS.file}`);
    }
    const logged = loggedForm(part);
    if (!logged && "data" in part && isTextDataUrl(part.data))
      throw refuse(
        'is a data: URL that is not base64. Encode it as in "data:text/plain;base64,SGk=", or give its bytes',
      );
    if (!logged) throw refuse(`is malformed. Use ${form}`);
    return logged;
  });
}
