// Custom commands: prompts in Markdown files, which `/name arguments` sends.

import { basename, relative, sep } from "node:path";
import { messageOf } from "../../core/errors.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { splitFrontMatter } from "./front-matter.ts";
import { markdownIn, readGuarded } from "./guarded-read.ts";
import { foldersFor, type KnowledgeLocations } from "./locations.ts";
import { findSkills, type Skill } from "./skill-files.ts";

export interface CustomCommand {
  name: string;
  description: string;
  /** What may follow the name. */
  hint?: string;
  isUsers: boolean;
  /** A warning about the parts of its file that are not supported. */
  unused?: string;
  prompt(args: string): string;
}

const PLACEHOLDER = /\$(?:ARGUMENTS\[(\d+)\]|(\d)(?![\d]|[.,]\d)|([A-Z][A-Z\d_]*)\b)/g;
const WORD = /(?:"[^"]*"|'[^']*'(?!\S)|\S)+/g;
const UNUSED_FIELDS = ["allowed-tools", "model", "context", "agent", "hooks"];

/** The commands in files, and one for each skill. The user's override a repository's of the same name. */
export async function findCommands(
  locations: KnowledgeLocations,
): Promise<{ commands: CustomCommand[]; problems: string[] }> {
  const found = (await findSkills(locations)).skills.map(commandOfSkill);
  const problems: string[] = [];
  for (const { folder, isUsers } of foldersFor("commands", locations)) {
    for (const path of markdownIn(folder)) {
      try {
        const text = await readGuarded(path, locations, (real) => isUsers || isWithin(locations.repository, real));
        const command = { ...(await commandIn(text, path)), isUsers };
        const nested = nameOf(relative(folder, path).replaceAll(sep, ":"));
        const names = new Set([nested, nameOf(basename(path))]);
        // One in a subfolder also goes by its short name, unless that is taken.
        for (const name of names) {
          if (name === nested || !found.some((other) => other.name === name)) found.push({ ...command, name });
        }
      } catch (error) {
        problems.push(`Skipped the command ${path}: ${messageOf(error)}.`);
      }
    }
  }
  const ranked = found.toSorted((one, other) => Number(one.isUsers) - Number(other.isUsers));
  return { commands: [...new Map(ranked.map((command) => [command.name, command])).values()], problems };
}

const nameOf = (file: string) =>
  file
    .normalize()
    .replace(/\.md$/i, "")
    .replace(/[^\p{L}\p{N}_:-]/gu, "-")
    .toLowerCase();

async function commandIn(text: string, path: string) {
  const { fields, body } = await splitFrontMatter(text);
  if (!body) throw new Error("it holds no prompt");
  const { description = body.split("\n")[0], "argument-hint": hint } = fields;
  const unused = [
    ...UNUSED_FIELDS.filter((name) => name in fields).map((name) => `"${name}" is ignored`),
    ...(/!`[^`\n]+`/.test(body) ? ["!`commands` are not run first, but left to the model"] : []),
  ];
  return {
    description: String(description),
    hint: hint === undefined ? undefined : Array.isArray(hint) ? `[${hint.join(", ")}]` : String(hint),
    unused: unused.length > 0 ? `In ${path}, ${unused.join(", and ")}.` : undefined,
    prompt: (args: string) => fillPlaceholders(body, args),
  };
}

function commandOfSkill({ name, description, body, folder, isUsers, isManual }: Skill): CustomCommand {
  const prompt = (args: string) =>
    isManual || body.includes("$ARGUMENTS")
      ? `${fillPlaceholders(body, args)}\n\nPaths in this skill start at ${folder}`
      : `Use the skill "${name}". ${args}`.trim();
  return { name: nameOf(name), description, isUsers, prompt };
}

/** Arguments are appended if no placeholder uses them. An unfilled placeholder stays: it may be a shell variable. */
function fillPlaceholders(template: string, args: string): string {
  const unquoted = (word: string) => word.replace(/^(["'])(.*)\1$/s, "$2");
  const each = args.match(WORD) ?? [];
  const first = /\$0(?![\d.])/.test(template) ? 0 : 1;
  let used = false;
  const text = template.replace(PLACEHOLDER, (whole, index?: string, digit?: string, name?: string) => {
    const word = name
      ? each.find((one) => one.startsWith(`${name}=`))?.slice(name.length + 1)
      : each[index ? Number(index) : Number(digit) - first];
    const value = name === "ARGUMENTS" ? args : word && unquoted(word);
    used ||= value !== undefined;
    return value ?? whole;
  });
  return used || !args ? text : `${text}\n\n${args}`;
}
