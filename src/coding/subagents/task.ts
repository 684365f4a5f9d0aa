import { seqOf } from "../../core/events.ts";
import {
  type Agent,
  type Extension,
  PerdureError,
  type SessionContext,
  subagent,
  type Tool,
  type ToolContext,
  workflow,
} from "../../index.ts";
import { type KnowledgeOptions, locationsFor, resolveLocations } from "../knowledge/locations.ts";
import { noticeOnceEver, noticeOncePerSession, withRetractions } from "../knowledge/notices.ts";
import { RETRY } from "../records.ts";
import { inputOf } from "../tools/input.ts";
import { SALVAGED } from "../writers/copies.ts";
import type { AgentFactory } from "../writers/writer.ts";
import { childOf } from "./child.ts";
import { findRoles, type Role } from "./roles.ts";

interface TaskInput {
  prompt: string;
  read_only?: boolean;
  agent?: string;
  background?: boolean;
  isolated?: boolean;
  check?: string;
  redo?: string;
}

const HEADING = "Agents that the task tool can be given by name:";

/** The `task` tool, and the extension that tells the model of the agents in Markdown files. */
export function subagents(
  options: KnowledgeOptions & { trusted: boolean },
  factory: AgentFactory,
): { tool: Tool; extension: Extension } {
  const locations = resolveLocations(options);
  const notice = noticeOncePerSession();
  /** The roles that the model was last told of. Cached, because `readOnly` must answer synchronously. */
  let listed: Role[] = [];

  const extension: Extension = {
    async notes(ctx) {
      const { roles, warnings, unused } = await findRoles(locationsFor(locations, ctx), options.trusted);
      listed = roles;
      if (!ctx.parent) for (const warning of warnings) notice(ctx, warning);
      if (!ctx.parent) await noticeOnceEver(ctx, unused);
      const foreign = locations.untrusted && roles.find(({ foreign }) => foreign);
      if (foreign) ctx.addTaint({ untrusted: `the agent ${foreign.name}` });
      const text = [HEADING, ...roles.map(({ name, description }) => `- ${name}: ${description}`)].join("\n");
      const notes = await withRetractions(ctx, "agents", roles.length ? [{ topic: "The list of agents", text }] : []);
      const salvaged = !ctx.parent && ctx.recall<string>(SALVAGED);
      return salvaged ? [...notes, { topic: SALVAGED, text: salvaged }] : notes;
    },
  };

  async function roleNamed(name: string, ctx: SessionContext): Promise<Role> {
    const { roles } = await findRoles(locationsFor(locations, ctx), options.trusted);
    const role = named(roles, name);
    if (role) return role;
    const choice = roles.length ? `Use one of ${roles.map(({ name }) => name).join(", ")}, or leave` : "Leave";
    throw new PerdureError("no-agent", `There is no agent ${JSON.stringify(name)}. ${choice} "agent" out.`);
  }

  const tool = workflow({
    name: "task",
    description:
      "Give a large task to a subagent that sees only the prompt. read_only or isolated ones (in a copy, merged if the check command passes) run in parallel.",
    input: inputOf<TaskInput>(["prompt"], {
      prompt: { type: "string", minLength: 1 },
      read_only: { type: "boolean" },
      agent: { type: "string" },
      background: { type: "boolean" },
      isolated: { type: "boolean" },
      check: { type: "string" },
      redo: { type: "string" },
    }),
    // An isolated task counts as read-only, so that it runs in parallel with other calls.
    readOnly: (input) =>
      Boolean(input.read_only || isIsolated(input) || (input.agent && named(listed, input.agent)?.readOnly)),
    async run(input, ctx) {
      const { prompt, read_only, agent: name, background } = input;
      // The role is logged, so that a file that is edited meanwhile does not change a child that has begun.
      const role: Role = name ? await ctx.step("task.role", () => roleNamed(name, ctx), RETRY) : { name: "task" };
      // A call that was scheduled as read-only stays read-only, whatever the role's file says now.
      const began = name && !isIsolated(input) ? await ctx.compute(() => beganAsReadOnly(ctx)) : undefined;
      const readOnly = read_only || role.readOnly || began;
      const limits = role.steps ? { steps: role.steps } : undefined;
      const ask = async (child: Agent, prompt: string) =>
        subagent(child, { limits, timeout: role.timeout, background }).run({ prompt }, ctx);
      if (readOnly || !isIsolated(input)) return ask(childOf(ctx.self, { ...role, readOnly }), prompt);
      const { isolatedTask } = await ctx.compute(() => import("../writers/isolated-task.ts"));
      return isolatedTask(factory, input, role, ctx, ask);
    },
  });
  return { tool, extension };
}

async function beganAsReadOnly(ctx: ToolContext): Promise<boolean | undefined> {
  const [request] = await ctx.events(seqOf(ctx.callId) - 1);
  return request?.type === "call.requested" ? request.data.readOnly : undefined;
}

const isIsolated = ({ isolated, check, redo }: TaskInput) => Boolean(isolated || check || redo);

const named = (roles: Role[], name: string) => roles.find((role) => role.name === name.trim().toLowerCase());
