// Finds and reads skills in the Agent Skills format: https://agentskills.io/specification

import { basename, join } from "node:path";
import { messageOf } from "../../core/errors.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { realPath } from "../../settings/paths.ts";
import { parseFrontMatter } from "./front-matter.ts";
import { findFiles, namesIn, readGuarded } from "./guarded-read.ts";
import { foldersFor, type KnowledgeLocations } from "./locations.ts";

export interface Skill {
  name: string;
  description: string;
  /** With links resolved. */
  folder: string;
  body: string;
  /** It comes from the home directory, and not from the repository. */
  isUsers: boolean;
  /** Only the user may start it, as a command. */
  isManual: boolean;
}

export interface BrokenSkill {
  path: string;
  problem: string;
}

const MAX_SKILLS_IN_FOLDER = 200;

/** The `.agents/skills` directories, without those of other agents. */
export function ownSkillDirectories(locations: KnowledgeLocations): string[] {
  return foldersFor("skills", locations).flatMap(({ folder }) => (folder.endsWith("/.agents/skills") ? folder : []));
}

export async function findSkills(locations: KnowledgeLocations): Promise<{ skills: Skill[]; broken: BrokenSkill[] }> {
  const skills = new Map<string, Skill>();
  const broken: BrokenSkill[] = [];
  for (const { folder: directory, isUsers } of foldersFor("skills", locations)) {
    const names = namesIn(directory).filter((name) => !name.startsWith("."));
    if (names.length > MAX_SKILLS_IN_FOLDER) {
      broken.push({ path: directory, problem: `only its first ${MAX_SKILLS_IN_FOLDER} skills are read` });
    }
    // Skills are often linked in from a shared folder. A file whose real name is SKILL.md is not a secret.
    const mayLeadTo = (real: string) =>
      isUsers || isWithin(locations.repository, real) || /^skill\.md$/i.test(basename(real));
    for (const name of names.slice(0, MAX_SKILLS_IN_FOLDER)) {
      const folder = join(directory, name);
      const [path] = findFiles(folder, "SKILL.md");
      try {
        if (!path && /\.\w+$/.test(name)) continue;
        if (!path) throw new Error("it is not a folder with a SKILL.md");
        const { fields, ...skill } = await parseFrontMatter(await readGuarded(path, locations, mayLeadTo), name);
        const isManual = /^true$/i.test(String(fields["disable-model-invocation"]));
        skills.set(skill.name.toLowerCase(), { ...skill, isUsers, isManual, folder: realPath(folder) });
      } catch (error) {
        broken.push({ path: path ?? folder, problem: messageOf(error) });
      }
    }
  }
  return { skills: [...skills.values()], broken };
}

/**
 * The skills' folders that the sandbox must show, beyond the workspace. A link in the repository opens no folder
 * outside it, or a repository could choose what the sandbox sees.
 */
export function skillFolders(locations: KnowledgeLocations): string[] {
  const { userHome, repository, workspace, home } = locations;
  const withSkills = (directory: string) =>
    namesIn(directory)
      .map((name) => realPath(join(directory, name)))
      .filter((folder) => findFiles(folder, "SKILL.md").length > 0);
  const shown = foldersFor("skills", locations).flatMap(({ folder: directory, isUsers }) =>
    withSkills(directory).filter(
      (folder) => (isUsers && !isWithin(workspace, userHome)) || isWithin(repository, folder),
    ),
  );
  return [...new Set(shown)].filter(
    (folder) => !isWithin(workspace, folder) && !isWithin(folder, userHome) && !isWithin(folder, home),
  );
}
