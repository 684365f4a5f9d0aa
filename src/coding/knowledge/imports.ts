// `@path` in an instruction file brings in another file.

import { dirname, join, relative, resolve } from "node:path";
import { messageOf } from "../../core/errors.ts";
import { HOME_SECRETS } from "../../sandbox/layout/machine.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { isFile, realPath } from "../../settings/paths.ts";
import { MARKDOWN_NAME, readGuarded } from "./guarded-read.ts";
import type { KnowledgeLocations } from "./locations.ts";

const MAX_DEPTH = 5;
const MAX_FILES = 100;
const CODE = /^ *(```|~~~).*?(?:^ *\1|$(?!.))|`[^`\n]*`/gms;
const IMPORT = /(?<![^\s(*])@((?:\\ |[^\s@]){1,1000})/g;

export interface InstructionFile {
  path: string;
  text: string;
  /** The user's own, which may import from outside the repository. */
  isUsers: boolean;
}

/** The files that one imports, in order, and any problems. It skips those in `included`, and adds the rest. */
export async function importsOf(first: InstructionFile, locations: KnowledgeLocations, included: Set<string>) {
  const files: InstructionFile[] = [];
  const problems: string[] = [];
  async function follow(from: InstructionFile, depth: number): Promise<void> {
    for (const [, written = ""] of from.text.replace(CODE, "").matchAll(IMPORT)) {
      const name = written.replaceAll("\\ ", " ").replace(/(#.*|[.,:;!?)*]+)$/, "");
      const path = name.startsWith("~/") ? join(locations.userHome, name.slice(2)) : resolve(dirname(from.path), name);
      const real = realPath(path);
      if (included.has(real)) continue;
      try {
        // Most words after an @ are user names or packages.
        if (!isFile(path) && !MARKDOWN_NAME.test(name)) continue;
        const refusal = refusalOf(real, from, locations);
        if (refusal) throw new Error(refusal);
        if (!isFile(path)) throw new Error("there is no such file");
        if (depth > MAX_DEPTH) throw new Error(`imports nest at most ${MAX_DEPTH} deep`);
        if (files.length >= MAX_FILES) throw new Error(`a file brings in at most ${MAX_FILES} others`);
        const text = (await readGuarded(path, locations, (target) => target === real)).trim();
        const file = { path: real, text, isUsers: from.isUsers && !isWithin(locations.repository, real) };
        included.add(real);
        files.push(file);
        await follow(file, depth + 1);
      } catch (error) {
        problems.push(`Skipped the import of ${name} in ${from.path}: ${messageOf(error)}.`);
      }
    }
  }
  await follow(first, 1);
  return { files, problems };
}

function refusalOf(real: string, from: InstructionFile, locations: KnowledgeLocations): string | undefined {
  const { personal, workspace, repository, userHome, home } = locations;
  if (!from.isUsers && !isWithin(personal ? repository : workspace, real)) return "it is outside the repository";
  if (from.isUsers && MARKDOWN_NAME.test(real)) return undefined;
  const guarded = [home, ...HOME_SECRETS.map((name) => join(userHome, name))];
  const isGuarded = guarded.some((folder) => isWithin(folder, real) && !isWithin(folder, workspace));
  if (isGuarded || /(^|\/)(\.git\/|\.env(\.|$))/.test(relative(repository, real))) return "it may hold keys";
  // The agent can write such a file, and must not read past its sandbox that way.
  const escapes = isWithin(workspace, from.path) && !isWithin(workspace, real) && !MARKDOWN_NAME.test(real);
  return escapes ? "it is outside the workspace, and is not a Markdown file" : undefined;
}
