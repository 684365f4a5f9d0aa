import { messageOf } from "../../core/errors.ts";

const MAX_DESCRIPTION = 1024;
const MAX_FRONT_MATTER = 16_384;
const FRONT_MATTER = /^---[ \t]*\n(|.*?\n)---[ \t]*(?=\n|$)/s;
const NAME = /^[\p{L}\p{N}][\p{L}\p{M}\p{N} _.:-]{0,63}$/u;

/** A Markdown file's fields, if it has any, and the rest of it. */
export async function splitFrontMatter(whole: string): Promise<{ fields: Record<string, unknown>; body: string }> {
  const text = whole.trim();
  const match = FRONT_MATTER.exec(text);
  if (!match) return { fields: {}, body: text };
  if (match[0].length > MAX_FRONT_MATTER) throw new Error(`its front matter is over ${MAX_FRONT_MATTER} characters`);
  // Text that is copied from a web page has no-break spaces, which YAML takes for letters.
  const fields = await parseFields((match[1] ?? "").replaceAll("\u00a0", " "));
  return { fields, body: text.slice(match[0].length).trim() };
}

/** Reads a Markdown file that begins with a name and a description, as skills and agents do. */
export async function parseFrontMatter(whole: string, defaultName: string) {
  if (!FRONT_MATTER.test(whole.trim())) {
    throw new Error('it does not begin with a name and a description between two "---" lines');
  }
  const { fields, body } = await splitFrontMatter(whole);
  return { ...nameAndDescription(fields, defaultName), body, fields };
}

export function nameAndDescription(fields: Record<string, unknown>, defaultName: string) {
  const { name = defaultName, description } = fields;
  if (typeof description !== "string" || !description.trim()) throw new Error("its front matter has no description");
  if (typeof name !== "string" || !NAME.test(name))
    throw new Error("its name must be 1 to 64 letters, digits or hyphens");
  const line = description
    .replace(/[\s\p{Cc}]+/gu, " ")
    .trim()
    .slice(0, MAX_DESCRIPTION)
    .toWellFormed();
  return { name: name.normalize(), description: line };
}

async function parseFields(source: string): Promise<Record<string, unknown>> {
  const { parse } = await import("yaml");
  // People write `description: Use when: ...`, which is not YAML. As a folded block, it is.
  const folded = source.replace(
    /^(description|compatibility|argument-hint|paths|globs):[ \t]+(?![>|\s])/gim,
    "$1: >-\n ",
  );
  let firstError: string | undefined;
  for (const text of [source, folded]) {
    try {
      const fields = Object.entries(Object(parse(text, { schema: "failsafe", logLevel: "error" })));
      return Object.fromEntries(fields.map(([key, value]) => [key.toLowerCase(), value]));
    } catch (error) {
      firstError ??= messageOf(error).split(" at line")[0]?.replace(/\s+/g, " ");
    }
  }
  throw new Error(`its front matter is not valid YAML: ${firstError}`);
}
