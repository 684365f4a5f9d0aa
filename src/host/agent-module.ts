import { Console } from "node:console";
import { existsSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { messageOf, PerdureError } from "../core/errors.ts";
import { type Agent, agent } from "../tools/agent.ts";
import type { Tool } from "../tools/tool.ts";

/** The module name of the built-in workflow, so that its schedule survives a move of the package. */
export const DREAM = "perdure:dream";

/** The default export of a user's module: an agent, or a workflow. */
export async function loadAgentModule(path: string): Promise<Agent | Tool> {
  if (path === DREAM) return (await import("../coding/dream/dream.ts")).dream();
  const { default: exported } = await importModule(path);
  if (typeof exported?.run === "function") return exported;
  if (typeof exported === "object" && typeof exported?.name === "string") return agent(exported);
  throw refuse(
    path,
    "exports no agent or workflow by default. End it with: export default agent({ name, tools, ... })",
  );
}

/** Every agent and workflow that a module exports, by default, by name or in an array. */
export async function loadAllAgents(path: string): Promise<(Agent | Tool)[]> {
  const { default: main, ...named } = await importModule(path);
  const isRunnable = (value: Partial<Agent & Tool>) =>
    typeof value?.name === "string" && (value.recovery === "replay" || Array.isArray(value.tools));
  const found = [...Object.values(named), Array.isArray(main) ? main : []]
    .flat()
    .filter((value) => isRunnable(value as Agent));
  if (!found.length || (main && !Array.isArray(main))) found.push(await loadAgentModule(path));
  return found as (Agent | Tool)[];
}

const refuse = (path: string, problem: string, cause?: unknown) =>
  new PerdureError("invalid-agent-module", `The agent module ${path} ${problem}`, { cause });

async function importModule(path: string) {
  if (!existsSync(path)) throw refuse(path, "is gone. Put it back, or give its new place with --agent.");
  // Standard output holds the answer, or JSON Lines, which a stray console.log in a tool would spoil.
  Object.assign(console, new Console(process.stderr));
  const url = pathToFileURL(path).href;
  return import(url).catch((error) => {
    throw refuse(
      path,
      `failed to load${lineOf(error, url)}: ${messageOf(error).replace(/\.?$/, ".")} ${remedyFor(error)}`,
      error,
    );
  });
}

function lineOf(error: unknown, url: string): string {
  const line = error instanceof Error && error.stack?.split(`${url}:`)[1]?.match(/^\d+/)?.[0];
  return line ? ` at line ${line}` : "";
}

function remedyFor(error: unknown): string {
  const { code } = Object(error);
  if (code === "ERR_UNKNOWN_FILE_EXTENSION")
    return "Give a JavaScript file, or for TypeScript use Node 22.18 or later.";
  if (code === "ERR_MODULE_NOT_FOUND") return "Install what it imports, with npm install in its folder.";
  if (error instanceof SyntaxError) return "Run it with node to see where.";
  return "Fix it, then run the command again.";
}
