import { type Extension, type SessionContext, type Tool, tool } from "../index.ts";
import type { Permission } from "../policy/permission.ts";
import planning from "./plan.md";
import { lineage } from "./records.ts";
import { inputOf } from "./tools/input.ts";

const PLAN = "plan";
const REFUSAL = "This session is in plan mode, where nothing may be changed. Finish the plan instead.";
/** Commands run in a read-only sandbox, subagents inherit the restriction, and the others change only the session. */
const ALLOWED_WHEN_READ_ONLY = ["bash", "job", "task", "todo"];

/** The record that marks a read-only subagent. It has the same restrictions as plan mode. */
export const READ_ONLY_RECORD = "reader";

const isPlanning = (ctx: SessionContext) => lineage(ctx).some((one) => one.recall(PLAN) === true);

/** Whether a session that may change nothing has any use for the tool. */
export const isUsableReadOnly = ({ name, hidden, readOnly }: Tool) =>
  Boolean(hidden || readOnly) || ALLOWED_WHEN_READ_ONLY.includes(name);

/** Why the session may not change anything, or undefined if it may. */
export function readOnlyReason(ctx: SessionContext): string | undefined {
  if (isPlanning(ctx)) return REFUSAL;
  return lineage(ctx).some((one) => one.recall(READ_ONLY_RECORD))
    ? "This subagent can only read. Say what you would change."
    : undefined;
}

/** The `permit` of a hidden tool that exists only to make changes. No mask covers hidden tools. */
export const denyInPlanMode = (_input: unknown, ctx: SessionContext): Permission | undefined =>
  isPlanning(ctx)
    ? { verdict: "deny", reason: "Nothing can be changed in plan mode. Turn it off first, with /plan." }
    : undefined;

/** For interfaces: `session.call("plan_mode", { on: true }, { quiet: true })`. */
export const planModeTool = tool({
  name: "plan_mode",
  description: "Turn plan mode on or off.",
  input: inputOf<{ on: boolean }>(["on"], { on: { type: "boolean" } }),
  hidden: true,
  recovery: "retry",
  async run({ on }, ctx) {
    await ctx.remember(PLAN, on);
    return `Plan mode is ${on ? "on" : "off"}.`;
  },
});

/** While the record `plan` is true, the session may only read. */
export const planMode: Extension = {
  notes(ctx) {
    if (isPlanning(ctx)) return [{ topic: PLAN, text: planning.trim() }];
    return ctx.recall(PLAN) === false ? [{ topic: PLAN, text: "Plan mode is off. You may make changes." }] : [];
  },
  mask: (tool, ctx) => (isUsableReadOnly(tool) ? undefined : readOnlyReason(ctx)),
  permit({ tool, input }, ctx) {
    // A mask cannot judge a tool that only reads for some inputs.
    const writes = typeof tool.readOnly === "function" && !tool.readOnly(input);
    const reason = writes && !ALLOWED_WHEN_READ_ONLY.includes(tool.name) && readOnlyReason(ctx);
    return reason ? { verdict: "deny", reason } : undefined;
  },
};
