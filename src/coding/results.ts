import { createHash } from "node:crypto";
import { fileAsText, text, textOf } from "../core/content.ts";
import type { Extension, Part } from "../index.ts";
import { createRedactor, type Redactor } from "../sandbox/egress/redaction.ts";
import { storedKeys } from "../settings/keys.ts";
import type { Workbench } from "./workbench.ts";

/** How a result says where its middle is, as `describeReceipt` words it. */
const NAMES_WHOLE = /^\[\d+ bytes left out\. The whole output is in (\S+) \]$/m;

/** What stands for the text that was left out of a command's output, a file's line or a line that a search found. */
const CUT =
  /(\n\[\d+ bytes left out\. The whole output is in \S+ \]\n| \[line cut after \d+ characters\]| \[\.\.\. (?:omitted end of long line|\d+ more match(?:es)?)\])/;

/** Hides secrets in every tool's results, and keeps the whole of any that the model will see only part of. */
export const resultShaping = (bench: Workbench): Extension => ({
  redactStep: (parts) => parts.map((part) => redacted(part, bench.redactor)),
  async shape(raw, _call, ctx) {
    const parts = raw.map((part) => redacted(part, bench.redactor));
    await bench.hands(ctx).catchUp(ctx);
    return parts;
  },
  async afterGuardrails(parts, { tool, cap, changed }, ctx) {
    if (changed && tool.name === "bash") await (await bench.sandbox(ctx)).discard(ctx.idempotencyKey);
    if (changed && tool.name === "web_fetch")
      await (await bench.ownHands(ctx).sandbox(ctx)).discard(ctx.idempotencyKey);
    const whole = textOf(parts);
    if (cap === undefined || whole.length <= cap) return parts;
    const kept = !changed && (tool.name === "bash" || tool.name === "job") ? NAMES_WHOLE.exec(whole)?.[1] : undefined;
    // Named by content, so that the same result twice is still seen to be a repeat.
    const name = createHash("sha256").update(whole).digest("hex").slice(0, 20);
    // With no sandbox to keep it in, a result is still worth more than an error.
    const saving = async () => (await bench.sandbox(ctx)).save(name, whole);
    const path = kept ?? (await saving().catch(() => undefined));
    return path ? [...parts, text(`[This result was cut. The whole is in ${path} ]`)] : parts;
  },
});

/** For an agent of the user's own, whose tools no sandbox keeps from the stored keys. They are read for each result. */
export function hidingStoredKeys(home: string): Extension {
  const hide = (parts: Part[]) => {
    const redactor = createRedactor(storedKeys(home));
    return parts.map((part) => redacted(part, redactor));
  };
  return { shape: hide, redactStep: hide };
}

function redactedAroundCuts(text: string, { redact, beforeCut, afterCut }: Redactor): string {
  const pieces = redact(text).split(CUT);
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
  try {
    return { ...part, value: JSON.parse(clean) };
  } catch {
    // The secret stood as a number.
    return { ...part, value: clean };
  }
}
