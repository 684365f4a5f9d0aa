import { text } from "../../core/content.ts";
import { strict } from "../../core/options.ts";
import type { Extension } from "../../tools/extension.ts";
import { type Tool, tool, workflow } from "../../tools/tool.ts";
import { refuse, resolveLimits, type ScriptLimits } from "./limits.ts";
import placeholderAdvice from "./placeholders.md";
import { type Patterns, type PersonalData, Placeholders, patternsOf } from "./placeholders.ts";
import instructions from "./run-code.md";
import { searchTools } from "./search.ts";
import { signatureOf } from "./signature.ts";

/** How many signatures one search shows, and how many more tools it lists by name. */
const SHOWN = 5;
const NAMED = 40;

export interface CodeModeOptions {
  /** The tools that scripts can call. The model can call one directly only if the agent lists it too. */
  tools: readonly Tool[];
  limits?: ScriptLimits;
  /** What to swap for placeholders, before a script or the model sees it. */
  personalData?: PersonalData;
}

/** Lets a model search tools, and call them from JavaScript. Give the agent both the tools and the extensions. */
export function codeMode(options: CodeModeOptions): { tools: Tool[]; extensions: Extension[] } {
  const tools = byName(options.tools);
  const limits = resolveLimits(options.limits);
  const patterns = patternsOf(options.personalData);
  const runCode = workflow({
    name: "run_code",
    description: (instructions + (patterns.length ? placeholderAdvice : "")).trim(),
    input: strict({ type: "object", properties: { code: { type: "string" } }, required: ["code"] }),
    async run({ code }, ctx) {
      const { runScript } = await ctx.compute(() => import("./script.ts"));
      return runScript(String(code), { tools, limits, placeholders: new Placeholders(patterns, ctx) }, ctx);
    },
  });
  return {
    tools: [findToolsTool([...tools.values()]), runCode],
    extensions: patterns.length ? [redactionExtension(runCode, patterns)] : [],
  };
}

function byName(given: readonly Tool[]): Map<string, Tool> {
  if (!Array.isArray(given) || given.some((tool) => typeof tool?.run !== "function")) {
    throw refuse("needs a list of tools. Make each with tool()");
  }
  const tools = new Map<string, Tool>();
  for (const tool of given) {
    if (tools.has(tool.name)) throw refuse(`has two tools named "${tool.name}". Rename one`);
    if (!tool.hidden) tools.set(tool.name, tool);
  }
  return tools;
}

function findToolsTool(tools: readonly Tool[]): Tool {
  return tool({
    name: "find_tools",
    description: "Search the tools that run_code can call, by keywords or by name, and get their signatures.",
    input: strict({ type: "object", properties: { query: { type: "string" } }, required: ["query"] }),
    readOnly: true,
    run({ query }) {
      const found = searchTools(tools, String(query));
      if (!found.length) return `None of the ${tools.length} tools matches. Try other words, or an empty query.`;
      const others = found.slice(SHOWN).map(({ name }) => name);
      const more = others.length > NAMED ? `, and ${others.length - NAMED} more` : "";
      const names = others.length ? [`Others, to look up by name: ${others.slice(0, NAMED).join(", ")}${more}.`] : [];
      return [...found.slice(0, SHOWN).map(signatureOf), ...names].join("\n\n");
    },
  });
}

/** A script sees no personal data, but the runtime can add some to a result, such as in a compensation's error. */
function redactionExtension(runCode: Tool, patterns: Patterns): Extension {
  return {
    shape(parts, { tool }, ctx) {
      if (tool !== runCode) return parts;
      const placeholders = new Placeholders(patterns, ctx);
      return parts.map((part) =>
        part.type === "text" ? text(placeholders.publish(placeholders.hideOutsidePlaceholders(part.text))) : part,
      );
    },
  };
}
