// Adapts AI SDK tools. Its types are not imported, so any version fits.

import { text } from "../core/content.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import type { Permission } from "../policy/permission.ts";
import { plainApprovals } from "./approval.ts";
import { Content, type ToolContext } from "./context.ts";
import { type JsonSchema, LOAD, parse, type Schema } from "./schema.ts";
import { type Tool, tool } from "./tool.ts";
import type { WorkflowContext } from "./workflow.ts";

/** Perdure options that can be added to an AI SDK tool, as in `{ ...weather, readOnly: true }`. */
const OWN_OPTIONS = [
  "recovery",
  "readOnly",
  "irreversible",
  "approver",
  "approvalTimeout",
  "traits",
  "timeout",
  "rateLimit",
  "preview",
  "compensate",
] as const;

export interface AiSdkTool extends Pick<Tool, (typeof OWN_OPTIONS)[number]> {
  type?: string;
  description?: unknown;
  inputSchema: unknown;
  needsApproval?: unknown;
  execute?: unknown;
}

type Hook = (...given: unknown[]) => unknown;
type Hooks = Partial<Record<"execute" | "toModelOutput" | "onInputAvailable", Hook>>;

/** What `jsonSchema()` and `zodSchema()` make. */
interface SdkSchema {
  jsonSchema: JsonSchema | PromiseLike<JsonSchema>;
  validate?(value: unknown): PromiseLike<Validated> | Validated;
}
type Validated = { success: true; value: unknown } | { success: false; error: unknown };

/** The provider runs it, so it belongs with `hostedTools`. */
export const isHosted = (one: Tool | AiSdkTool) =>
  Object(one).type === "provider" && !("execute" in one && one.execute);

export function fromAiSdk(name: string, given: AiSdkTool): Tool {
  const { description = "", needsApproval } = given ?? {};
  if (!given?.inputSchema || typeof description !== "string") {
    const remedy =
      'Make it with tool() of Perdure or of AI SDK 6 or later, with an "inputSchema" and text as its "description".';
    throw new PerdureError("invalid-tool", `"${name}" is not a tool. ${remedy}`);
  }
  const own = Object.fromEntries(OWN_OPTIONS.flatMap((key) => (key in given ? [[key, given[key]]] : [])));
  const permit = async (input: unknown, ctx: unknown): Promise<Permission | undefined> => {
    const asks = await (needsApproval as Hook).call(given, input, await optionsOf(ctx as ToolContext));
    return asks ? { verdict: "ask", reason: `${name} needs approval.` } : undefined;
  };
  plainApprovals.add(permit);
  const approval = typeof needsApproval === "function" ? { permit } : needsApproval ? { approval: true } : {};
  const settings = { name, description, input: schemaOf(given.inputSchema), ...approval, ...own };
  if (given.execute) return tool({ ...settings, run: (input, ctx) => execute(given as Hooks, input, ctx) });
  // In the AI SDK, the caller supplies the result of a tool with no `execute`.
  const ask = (input: unknown, ctx: WorkflowContext) => ctx.ask<unknown>(`${name} ${JSON.stringify(input)}`);
  return tool({ ...settings, recovery: "replay", run: ask });
}

async function execute(given: Hooks, input: unknown, ctx: ToolContext): Promise<unknown> {
  const options = { ...(await optionsOf(ctx)), abortSignal: ctx.signal };
  await given.onInputAvailable?.({ input, ...options });
  const returned = await given.execute?.(input, options);
  let output = returned;
  if (Symbol.asyncIterator in Object(returned)) {
    output = undefined;
    for await (output of returned as AsyncIterable<unknown>) {
      ctx.progress(`${typeof output === "string" ? output : JSON.stringify(output)}\n`);
    }
  }
  if (!given.toModelOutput) return output;
  const { resultOf } = await import("./ai-sdk-messages.ts");
  let shown: ReturnType<typeof resultOf>;
  try {
    shown = resultOf(await given.toModelOutput({ toolCallId: options.toolCallId, input, output }));
  } catch (error) {
    // As an error, this would invite the model to repeat the effect.
    shown = { status: "ok", parts: [text(`The call ran, but its toModelOutput failed: ${messageOf(error)}`)] };
  }
  if (shown.status !== "ok") throw new Error(shown.message);
  return new Content([...shown.parts, { type: "detail", kind: "output", value: output }]);
}

async function optionsOf(ctx: ToolContext) {
  const [{ modelMessagesOf }, events] = await Promise.all([import("./ai-sdk-messages.ts"), ctx.events()]);
  return {
    // Programs use it as an idempotency key, so it must be unique across sessions.
    toolCallId: ctx.idempotencyKey,
    experimental_context: ctx.context,
    context: ctx.context,
    messages: modelMessagesOf(events),
  };
}

/** Adapts a schema in any of the AI SDK's forms. An asynchronous JSON form is loaded before the first request. */
function schemaOf(given: unknown): Schema {
  const standard = Object(given)["~standard"];
  if (standard?.jsonSchema) return given as Schema;
  let json: JsonSchema = { type: "object" };
  let loading: Promise<SdkSchema> | undefined;
  const load = () => {
    loading ??= sdkSchemaOf(given).then(async (schema) => {
      json = await schema.jsonSchema;
      return schema;
    });
    return loading.catch((error) => {
      loading = undefined;
      throw error;
    });
  };
  async function validate(value: unknown) {
    const schema = await load();
    if (schema.validate) {
      const result = await schema.validate(value);
      return result.success
        ? { value: result.value }
        : { issues: Object(result.error).issues ?? [{ message: messageOf(result.error) }] };
    }
    const { issues } = await parse(json, value);
    return issues === undefined
      ? { value }
      : { issues: issues.split("\n").map((line) => ({ message: line.slice(2) })) };
  }
  const jsonSchema = { input: () => json, output: () => json };
  return {
    "~standard": { version: 1, vendor: "ai-sdk", validate: standard?.validate ?? validate, jsonSchema },
    [LOAD]: load,
  };
}

async function sdkSchemaOf(given: unknown): Promise<SdkSchema> {
  // Zod before 4.2 cannot produce JSON Schema, but the AI SDK can convert it.
  if ("~standard" in Object(given)) return (await import("ai")).asSchema(given as never) as never;
  const schema = Object(typeof given === "function" ? given() : given);
  return "jsonSchema" in schema ? schema : { jsonSchema: schema };
}
