import type { Command } from "commander";
import { resolveLocations } from "../../coding/knowledge/locations.ts";
import { findSkills, ownSkillDirectories } from "../../coding/knowledge/skill-files.ts";
import { withWorkspaceFlag } from "../flags.ts";
import { excerpt, print, printable, printJson, table, warn } from "../output.ts";

export default (command: Command) =>
  withWorkspaceFlag(command)
    .description("List the skills available here, and any that are broken")
    .option("--json", "print JSON")
    .action(async (flags: { cwd?: string; json?: boolean }) => {
      const locations = resolveLocations({ workspace: flags.cwd });
      const { skills, broken } = await findSkills(locations);
      if (flags.json)
        return printJson({
          skills: skills.map(({ name, description, folder }) => ({ name, description, folder })),
          broken,
        });

      for (const { path, problem } of broken) warn(`Skipped the skill ${path}: ${problem}.`);
      const rows = skills.map(({ name, description, folder }) => [name, excerpt(description, 60), printable(folder)]);
      if (rows.length > 0) return print(table([["NAME", "DESCRIPTION", "FOLDER"], ...rows]));
      await print(
        printable(`No skills. Put each in <name>/SKILL.md, under ${ownSkillDirectories(locations).join(" or ")}`),
      );
    });
