import type { Extension, SessionContext, Tool } from "../../index.ts";
import { instructions } from "./instructions.ts";
import { type PlaceOptions, placesFor, placesOf } from "./places.ts";
import { memoryNotes, memoryTool } from "./remembering.ts";
import { skillFolders } from "./skill-files.ts";
import { skillList, skillTool } from "./skills.ts";
import { todoRecital, todoTool } from "./todos.ts";
import { unusedSetup } from "./unused-setup.ts";

export interface Knowledge {
  tools: Tool[];
  extensions: Extension[];
  /** The folders outside the workspace that a sandbox must show, for skills' bundled files. */
  readableDirectories(ctx?: SessionContext): string[];
}

/** What an agent knows beyond its prompt: instructions, skills, memory and its todo list. None of it needs a sandbox. */
export function knowledge(options: PlaceOptions = {}): Knowledge {
  const places = placesOf(options);
  return {
    tools: [todoTool, skillTool(places), memoryTool(places)],
    extensions: [instructions(places), skillList(places), memoryNotes(places), todoRecital, unusedSetup(places)],
    readableDirectories: (ctx) => skillFolders(ctx ? placesFor(places, ctx) : places),
  };
}
