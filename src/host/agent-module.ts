import { Console } from "node:console";
import { existsSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { messageOf, PerdureError } from "../core/errors.ts";
import { type Agent, agent } from "../tools/agent.ts";
import type { Tool } from "../tools/tool.ts";

/** Stands for the built-in workflow, so that its schedule outlasts a move of the package. */
export const DREAM = "perdure:dream";

/** The default export of a user's module: an agent, or a workflow. */
export async function loadAgentModule(path: string): Promise<Agent | Tool> {
  if (path === DREAM) return (await import("../coding/dream/dream.ts")).dream();
  const refuse = (fault: string, cause?: unknown) =>
    new PerdureError("invalid-agent-module", `The agent module ${path} ${fault}`, { cause });
  if (!existsSync(path)) throw refuse("is gone. Put it back, or give its new place with --agent.");
  // Standard output holds the answer, or JSON Lines, which a stray console.log in a tool would spoil.
  Object.assign(console, new Console(process.stderr));
  const url = pathToFileURL(path).href;
  const { default: exported } = await import(url).catch((error) => {
    throw refuse(
      `failed to load${lineOf(error, url)}: ${messageOf(error).replace(/\.?$/, ".")} ${remedyFor(error)}`,
      error,
    );
  });
  if (typeof exported?.run === "function") return exported;
  if (typeof exported === "object" && typeof exported?.name === "string") return agent(exported);
  throw refuse("exports no agent or workflow by default. End it with: export default agent({ name, tools, ... })");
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
  return "Mend it, then run the command again.";
}
