import type { Extension, SessionContext, Tool } from "../../index.ts";
import { instructions } from "./instructions.ts";
import { type KnowledgeOptions, locationsFor, resolveLocations } from "./locations.ts";
import { memoryNotes, memoryTool } from "./memory-tool.ts";
import { skillFolders } from "./skill-files.ts";
import { skillList, skillTool } from "./skills.ts";
import { todoReminder, todoTool } from "./todos.ts";
import { unusedSetup } from "./unused-setup.ts";

export interface Knowledge {
  tools: Tool[];
  extensions: Extension[];
  /** The folders outside the workspace that a sandbox must show, for skills' bundled files. */
  readableDirectories(ctx: SessionContext): string[];
}

/** The agent's instructions, skills, memory and todo list. None of them needs a sandbox. */
export function knowledge(options: KnowledgeOptions = {}): Knowledge {
  const locations = resolveLocations(options);
  return {
    tools: [todoTool, skillTool(locations), memoryTool(locations)],
    extensions: [
      instructions(locations),
      skillList(locations),
      memoryNotes(locations),
      todoReminder,
      unusedSetup(locations),
    ],
    readableDirectories: (ctx) => skillFolders(locationsFor(locations, ctx)),
  };
}
