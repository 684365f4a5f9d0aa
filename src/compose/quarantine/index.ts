import { messageOf, PerdureError } from "../../core/errors.ts";
import { strict } from "../../core/options.ts";
import type { Model } from "../../models/model.ts";
import { agent } from "../../tools/agent.ts";
import { type JsonSchema, parse } from "../../tools/schema.ts";
import { settingFor, type Tool, workflow } from "../../tools/tool.ts";
import type { WorkflowContext } from "../../tools/workflow.ts";
import { signatureOf } from "../code-mode/signature.ts";
import extractAdvice from "./extract.md";
import extractorInstructions from "./extractor.md";
import { distinct, handleOf, quarantinedResult, resolveHandles } from "./handles.ts";
import { describeSources, type FlowPolicy, withFlowPolicy } from "./policy.ts";
import useAdvice from "./use-tool.md";

export interface QuarantineOptions {
  /** List them here instead of on the agent, where the model would read their results. */
  tools: readonly Tool[];
  /** The names of tools whose results the planning model may read, when their input held no handle. */
  trusted?: readonly string[];
  /** The model that extracts values. The agent's own, by default. */
  model?: Model | string;
  policy?: FlowPolicy;
}

type Arguments = Record<string, unknown>;

/** Gives an agent tools whose results it can pass on and query through another model, but never read. */
export function quarantine(options: QuarantineOptions): { tools: Tool[] } {
  check(options);
  const tools = options.tools.filter(({ hidden }) => !hidden);
  const useTool = workflow({
    name: "use_tool",
    description: [useAdvice.trim(), ...tools.map(signatureOf)].join("\n\n"),
    input: strict({
      type: "object",
      properties: { tool: { type: "string", enum: tools.map(({ name }) => name) }, input: { type: "object" } },
      required: ["tool"],
    }),
    run: ({ tool, input = {} }, ctx) =>
      use(tools.find(({ name }) => name === tool) as Tool, input as Arguments, options, ctx),
  });
  const extractTool = workflow({
    name: "extract",
    description: extractAdvice.trim(),
    readOnly: true,
    input: strict({
      type: "object",
      properties: {
        from: { type: "string", description: "One or more handles, such as {{c12}}." },
        question: { type: "string" },
        schema: { type: "object", description: 'The JSON Schema of the answer, such as { "type": "string" }.' },
      },
      required: ["from", "question", "schema"],
    }),
    run: ({ from, question, schema }, ctx) => extract({ from, question }, schema as JsonSchema, options, ctx),
  });
  return { tools: [useTool, extractTool] };
}

function check({ tools, trusted = [] }: QuarantineOptions): void {
  const refuse = (problem: string) => new PerdureError("invalid-quarantine", `The quarantine ${problem}.`);
  if (!Array.isArray(tools) || !tools.length || tools.some((tool) => typeof tool?.run !== "function")) {
    throw refuse("needs a list of tools. Make each with tool()");
  }
  const names = tools.map(({ name }) => name);
  const duplicate = names.find((name, index) => names.indexOf(name) < index);
  if (duplicate) throw refuse(`has two tools named "${duplicate}". Rename one`);
  const unknown = trusted.find((name) => !names.includes(name));
  if (unknown !== undefined) throw refuse(`trusts "${unknown}", which is none of its tools: ${names.join(", ")}`);
}

/** Never throws an untrusted tool's own message, since an error can carry an injection too. */
async function use(tool: Tool, written: Arguments, { trusted, policy }: QuarantineOptions, ctx: WorkflowContext) {
  const { input, sources } = await ctx.compute(() => resolveHandles(written, ctx));
  const inherited = Object.values(sources).flat();
  if (!inherited.length) {
    // These errors quote only the model's own input, and it needs them to fix the call.
    const parsed = await ctx.compute(() => parse(tool.input, structuredClone(input)));
    if (parsed.issues !== undefined) throw new Error(`The input does not fit ${tool.name}:\n${parsed.issues}`);
    if (trusted?.includes(tool.name) && !settingFor(tool.traits, parsed.value)?.untrusted) return ctx.call(tool, input);
  }
  const all = distinct([...inherited, { tool: tool.name, input: written }]);
  const handle = handleOf(ctx.callId);
  try {
    const value = (await ctx.call(withFlowPolicy(tool, sources, policy), input)) ?? null;
    return quarantinedResult(`${tool.name} succeeded. Its result is ${handle}.`, { value, sources: all });
  } catch (error) {
    const { code } = error as PerdureError;
    const origin = inherited.length ? ` In this call, ${describeSources(sources)}.` : "";
    if (code === "denied") throw new Error(`${tool.name} was denied, and did not run.${origin} Tell the user.`);
    const how = code === "unknown" ? "may or may not have taken effect" : "failed";
    return quarantinedResult(`${tool.name} ${how}. Its error is ${handle}.`, { value: messageOf(error), sources: all });
  }
}

/** The extractor is a child session with no tools, so an injection can at worst make it return a wrong value. */
async function extract(written: Arguments, schema: JsonSchema, { model }: QuarantineOptions, ctx: WorkflowContext) {
  const { input, sources } = await ctx.compute(() => resolveHandles(written, ctx));
  if (!sources.from) throw new Error('"from" holds no handle. Give one from an earlier result, such as {{c12}}.');
  const extractor = agent({
    name: "extractor",
    model,
    instructions: extractorInstructions.trim(),
    limits: { steps: 3 },
    output: {
      type: "object",
      properties: { found: { type: "boolean" }, value: { anyOf: [schema, { type: "null" }] } },
      required: ["found", "value"],
      additionalProperties: false,
    },
  });
  const prompt = `Question: ${input.question}\n\nMaterial, as JSON:\n${JSON.stringify(input.from)}`;
  const { output } = await ctx.spawn(extractor, prompt);
  if (!output) throw new Error("The extracting model gave no answer that fits the schema. Try a simpler one.");
  if (!output.found || output.value === null) throw new Error("The extracting model found no answer in the material.");
  const held = { value: output.value, sources: distinct(Object.values(sources).flat()) };
  return quarantinedResult(`The answer is ${handleOf(ctx.callId)}.`, held);
}
