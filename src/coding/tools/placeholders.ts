// The model sees placeholders for parts of a file: secrets, the ends of long lines, and bytes that are not UTF-8.
// Writing one back would destroy the real content.

import { isUtf8 } from "node:buffer";
import { PerdureError } from "../../index.ts";
import type { Redactor } from "../../sandbox/egress/redaction.ts";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import { isBinary, LINE_CUT, MAX_COLUMNS } from "./listing.ts";

export const REDACTED = "[redacted]";
const SECRET_ADVICE = `${REDACTED} stands for a secret that you are not shown. Leave that value alone, and use edit on the text around it.`;
/** How many words of a command are looked up as files. */
const MAX_WORDS = 200;

const count = (text: string, piece: string) => text.split(piece).length - 1;
const secretsIn = (text: string, { redact }: Redactor) => count(redact(text), REDACTED) - count(text, REDACTED);
const hasNonAscii = (text: string) => /[\u0080-\uFFFC]/.test(text);

export const refusal = (reason: string) => new PerdureError("edit-refused", `Nothing was changed: ${reason}`);

/** Refuses a change that would replace real content with a placeholder. */
export function checkPlaceholders(before: Buffer, after: Buffer, redactor: Redactor): void {
  const [old, next] = [before.toString(), after.toString()];
  const adds = (piece: string) => count(next, piece) > count(old, piece);
  const secrets = next.includes(REDACTED) ? secretsIn(old, redactor) : 0;
  if (secrets && (adds(REDACTED) || secretsIn(next, redactor) < secrets)) throw refusal(SECRET_ADVICE);
  if (adds(LINE_CUT) && old.split("\n").some(({ length }) => length > MAX_COLUMNS)) {
    throw refusal("the text has a line that read cut short, and the rest of it would be lost. Use edit.");
  }
  if (isUtf8(before) || isBinary(before)) return;
  // With no UTF-8 in it, the file is in an older encoding, which UTF-8 would mix with or replace.
  if (
    count(after.toString("latin1"), "\xEF\xBF\xBD") > count(before.toString("latin1"), "\xEF\xBF\xBD") ||
    (!hasNonAscii(old) && hasNonAscii(next))
  ) {
    throw refusal(
      "the file is not UTF-8, and this would garble it. Use edit with ASCII text, or convert the file with iconv.",
    );
  }
}

/** What a command writes is unknown, so one that contains the placeholder may not name a file that holds a secret. */
export async function checkCommand(
  command: string,
  sandbox: () => Promise<Sandbox>,
  redactor: Redactor,
): Promise<void> {
  if (!command.includes(REDACTED)) return;
  const words = [...new Set(command.match(/[\p{L}\p{N}_./@+-]+/gu))];
  // A here-document's target stands before its text, and a redirect's after.
  for (const word of new Set([...words.slice(0, MAX_WORDS), ...words.slice(-MAX_WORDS)])) {
    const file = await (await sandbox()).read(word, { length: 1024 * 1024 }).catch(() => undefined);
    if (!file || !secretsIn(file.data.toString(), redactor)) continue;
    throw new PerdureError(
      "command-refused",
      `The command was not run, since it could overwrite a secret in ${word}. ${SECRET_ADVICE}`,
    );
  }
}
