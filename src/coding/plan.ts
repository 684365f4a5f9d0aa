import { type Extension, type SessionContext, type Tool, tool } from "../index.ts";
import planning from "./plan.md";
import { lineage } from "./records.ts";
import { inputOf } from "./tools/input.ts";

const PLAN = "plan";
const REFUSAL = "This session is in plan mode, where nothing may be changed. Finish the plan instead.";
/** Commands are confined instead, a subagent is bound by the same mask, and the others change only the session. */
const HARMLESS = ["bash", "job", "task", "todo"];

/** The record of a subagent that may only read. It is held as a session in plan mode is. */
export const READER = "reader";

const isPlanning = (ctx: SessionContext) => lineage(ctx).some((one) => one.recall(PLAN) === true);

/** Whether a session that may change nothing has any use for the tool. */
export const canLook = ({ name, hidden, readOnly }: Tool) => Boolean(hidden || readOnly) || HARMLESS.includes(name);

/** Why the session can look and not touch, if that is so. */
export function whyOnlyLooking(ctx: SessionContext): string | undefined {
  if (isPlanning(ctx)) return REFUSAL;
  return lineage(ctx).some((one) => one.recall(READER))
    ? "This subagent can only read. Say what you would change."
    : undefined;
}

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

/** While the record `plan` is true, the session can look and not touch. */
export const planMode: Extension = {
  notes(ctx) {
    if (isPlanning(ctx)) return [{ topic: PLAN, text: planning.trim() }];
    return ctx.recall(PLAN) === false ? [{ topic: PLAN, text: "Plan mode is off. You may make changes." }] : [];
  },
  mask: (tool, ctx) => (canLook(tool) ? undefined : whyOnlyLooking(ctx)),
  permit({ tool, input }, ctx) {
    // A mask cannot judge a tool that only reads for some inputs.
    const writes = typeof tool.readOnly === "function" && !tool.readOnly(input);
    const reason = writes && !HARMLESS.includes(tool.name) && whyOnlyLooking(ctx);
    return reason ? { verdict: "deny", reason } : undefined;
  },
};
