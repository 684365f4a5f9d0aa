import { join } from "node:path";
import { type Extension, PerdureError, type Tool, tool } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { realPath } from "../../settings/paths.ts";
import { inputOf } from "../tools/input.ts";
import { namesIn } from "./guarded-read.ts";
import { type KnowledgeLocations, locationsFor } from "./locations.ts";
import { noticeOncePerSession, withRetractions } from "./notices.ts";
import { findSkills, type Skill, skillFolders } from "./skill-files.ts";

const MAX_LISTED_FILES = 50;
const HEADING = "Skills. When a task fits one, load it with the skill tool before you begin.";

async function skillsForModel(locations: KnowledgeLocations) {
  const { skills, broken } = await findSkills(locations);
  return { skills: skills.filter(({ isManual }) => !isManual), broken };
}

/** Tells the model each skill's name and description, and the user of each skill that is broken. */
export function skillList(locations: KnowledgeLocations): Extension {
  const notice = noticeOncePerSession();
  return {
    async notes(ctx) {
      const { skills, broken } = await skillsForModel(locationsFor(locations, ctx));
      for (const { path, problem } of broken) notice(ctx, `Skipped the skill ${path}: ${problem}.`);
      const foreign = locations.untrusted && skills.find(({ isUsers }) => !isUsers);
      if (foreign) ctx.addTaint({ untrusted: `the skill ${foreign.name}` });
      const text = [HEADING, ...skills.map(({ name, description }) => `- ${name}: ${description}`)].join("\n");
      return withRetractions(ctx, "skills", skills.length > 0 ? [{ topic: "The list of skills", text }] : []);
    },
  };
}

/** Returns a skill's text, and nothing else: its `allowed-tools` grant no permission. */
export function skillTool(locations: KnowledgeLocations): Tool {
  return tool({
    name: "skill",
    description: "Load a listed skill's instructions.",
    input: inputOf<{ name: string }>(["name"], { name: { type: "string" } }),
    readOnly: true,
    async run(input, ctx) {
      const { skills } = await skillsForModel(locationsFor(locations, ctx));
      const skill = skills.find(({ name }) => name.toLowerCase() === input.name.trim().normalize().toLowerCase());
      if (skill) return `${skill.body}\n\n${describeSkillFiles(skill, locations)}`;
      const choice = skills.length > 0 ? `Use one of: ${skills.map(({ name }) => name).join(", ")}` : "There are none";
      throw new PerdureError("no-skill", `There is no skill ${JSON.stringify(input.name)}. ${choice}.`);
    },
  });
}

function describeSkillFiles({ folder }: Skill, locations: KnowledgeLocations): string {
  const start = `Paths in this skill start at ${folder}`;
  if (!isWithin(locations.workspace, folder) && !skillFolders(locations).includes(folder)) return start;
  const files = namesIn(folder)
    .filter((name) => !/^(\.|skill\.md$|node_modules$)/i.test(name))
    .slice(0, MAX_LISTED_FILES)
    // A link's target is left unlisted, since it could be any folder of the user's.
    .flatMap((name) => {
      const inner = realPath(join(folder, name)) === join(folder, name) ? namesIn(join(folder, name)) : [];
      return inner.length > 0 ? inner.map((one) => join(name, one)) : [name];
    });
  return files.length > 0 ? `${start}\nIt holds: ${files.slice(0, MAX_LISTED_FILES).join(", ")}` : start;
}
