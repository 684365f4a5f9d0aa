import { hash } from "node:crypto";
import { fileAsText, text, textOf } from "../core/content.ts";
import type { Extension, Part } from "../index.ts";
import { createRedactor, type Redactor } from "../sandbox/egress/redaction.ts";
import { storedKeys } from "../settings/keys.ts";
import { orUndefined } from "../settings/paths.ts";
import type { CodingContext } from "./coding-context.ts";

/** Matches the line in which `describeReceipt` names the file with the whole output. */
const FULL_OUTPUT_PATH = /^\[\d+ bytes left out\. The whole output is in (\S+) \]$/m;

/** Matches the markers for text that was cut from a command's output, a file's line or a search result. */
const TRUNCATION_MARKER =
  /(\n\[\d+ bytes left out\. The whole output is in \S+ \]\n| \[line cut after \d+ characters\]| \[\.\.\. (?:omitted end of long line|\d+ more match(?:es)?)\])/;

/** Redacts secrets from every tool's results, and saves to a file any result that will be truncated. */
export const resultShaping = (coding: CodingContext): Extension => ({
  redactStep: (parts) => parts.map((part) => redacted(part, coding.redactor)),
  async shape(raw, _call, ctx) {
    const parts = raw.map((part) => redacted(part, coding.redactor));
    await coding.handle(ctx).syncWith(ctx);
    return parts;
  },
  async afterGuardrails(parts, { tool, cap, changed }, ctx) {
    if (changed && tool.name === "bash") await (await coding.sandbox(ctx)).discard(ctx.idempotencyKey);
    if (changed && tool.name === "web_fetch")
      await (await coding.mainHandle(ctx).sandbox(ctx)).discard(ctx.idempotencyKey);
    const whole = textOf(parts);
    if (cap === undefined || whole.length <= cap) return parts;
    const kept =
      !changed && (tool.name === "bash" || tool.name === "job") ? FULL_OUTPUT_PATH.exec(whole)?.[1] : undefined;
    // Named by content, so that the same result twice is still seen to be a repeat.
    const name = hash("sha256", whole).slice(0, 20);
    // If it cannot be saved, a truncated result is still better than an error.
    const saving = async () => (await coding.sandbox(ctx)).save(name, whole);
    const path = kept ?? (await saving().catch(() => undefined));
    return path ? [...parts, text(`[This result was cut. The whole is in ${path} ]`)] : parts;
  },
});

/** Redacts the stored keys for a user's own agent, whose tools are not sandboxed. Each result rereads them. */
export function redactStoredKeys(home: string): Extension {
  const hide = (parts: Part[]) => {
    const redactor = createRedactor(storedKeys(home));
    return parts.map((part) => redacted(part, redactor));
  };
  return { shape: hide, redactStep: hide };
}

function redactedAroundCuts(text: string, { redact, beforeCut, afterCut }: Redactor): string {
  const pieces = redact(text).split(TRUNCATION_MARKER);
  return pieces
    .map((piece, index) => {
      if (index % 2) return piece;
      const rest = index > 0 ? afterCut(piece) : piece;
      return index < pieces.length - 1 ? beforeCut(rest) : rest;
    })
    .join("");
}

function redacted(part: Part, redactor: Redactor): Part {
  if (part.type === "text") return { ...part, text: redactedAroundCuts(part.text, redactor) };
  if (part.type === "file" && part.text !== undefined) {
    const clean = redactor.redact(part.text);
    return clean === part.text ? part : fileAsText({ ...part, text: clean });
  }
  if ((part.type !== "json" && part.type !== "detail") || part.value === undefined) return part;
  const serialised = JSON.stringify(part.value);
  const clean = redactor.redact(serialised);
  if (clean === serialised) return part;
  // If the secret was a JSON number, the redacted text no longer parses.
  return { ...part, value: orUndefined(() => JSON.parse(clean)) ?? clean };
}
