const MAX_DESCRIPTION = 1024;
const MAX_FRONT_MATTER = 16_384;
const FRONT_MATTER = /^---[ \t]*\n(.*?)^---[ \t]*$/ms;
const NAME = /^[\p{L}\p{N}][\p{L}\p{M}\p{N} _.:-]{0,63}$/u;

/** Reads a Markdown file that begins with a name and a description, as skills and agents do. */
export async function parseFrontMatter(whole: string, defaultName: string) {
  const text = whole.trimStart();
  const match = FRONT_MATTER.exec(text.slice(0, MAX_FRONT_MATTER));
  if (match?.index !== 0) throw new Error('it does not begin with a name and a description between two "---" lines');
  const fields = await parseFields(match[1] ?? "");
  const { name = defaultName, description } = fields;
  if (typeof description !== "string" || !description.trim()) throw new Error("its front matter has no description");
  if (typeof name !== "string" || !NAME.test(name))
    throw new Error("its name must be 1 to 64 letters, digits or hyphens");
  const line = description.replace(/\s+/g, " ").trim().slice(0, MAX_DESCRIPTION).toWellFormed();
  return { name, description: line, body: text.slice(match[0].length).trim(), fields };
}

async function parseFields(source: string): Promise<Record<string, unknown>> {
  const { parseDocument } = await import("yaml");
  const parse = (text: string) => parseDocument(text, { schema: "failsafe" });
  const strict = parse(source);
  // People write `description: Use when: ...`, which is not YAML. As a folded block, it is.
  const document = strict.errors.length
    ? parse(source.replace(/^(description|compatibility|argument-hint):[ \t]+(?![>|])/gm, "$1: >-\n "))
    : strict;
  if (document.errors.length) {
    throw new Error(`its front matter is not valid YAML: ${strict.errors[0]?.message.split(" at line")[0]}`);
  }
  return Object(document.toJS());
}
