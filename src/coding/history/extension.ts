import type { Extension, SessionContext, Tool } from "../../index.ts";
import type { Confinement } from "../confinement.ts";
import { readOnlyReason } from "../plan.ts";
import { rootOf } from "../records.ts";
import { recorderOf } from "./recorder.ts";
import { UNDO } from "./timeline.ts";

/**
 * Tools that need no snapshots: they change no workspace file, record their exact changes, or work through other calls.
 * A file that one of them changed in a step of its own would go unrecorded.
 */
const SELF_RECORDING_TOOLS = new Set(
  "write edit task attempts run_code goal todo memory plan_mode allow_hosts schedule".split(" "),
);

interface ToolCall {
  tool: Tool;
  input: unknown;
}

/**
 * Records who changes which file, for `undo`, `diff` and `restore`. With `hooked`, the user's hooks run after each call,
 * and what they change, as a formatter does, counts as part of it.
 */
export function history(confinement: Confinement, { hooked }: { hooked: boolean }): Extension {
  const { mode, tier } = confinement.policy;
  // The files are on another machine.
  if (tier?.kind === "ssh") return {};

  async function needsSnapshots({ tool, input }: ToolCall, ctx: SessionContext): Promise<boolean> {
    if (tool.name !== "bash") return !SELF_RECORDING_TOOLS.has(tool.name);
    const { command, outside } = Object(input);
    if (!outside && (mode === "read-only" || readOnlyReason(ctx))) return false;
    return !(await import("./read-only-commands.ts")).isReadOnlyCommand(String(command));
  }

  return {
    async notes(ctx) {
      if (ctx.parent) return [];
      recorderOf(ctx, confinement).warmUp(ctx);
      await recorderOf(ctx, confinement).betweenSteps(ctx, ctx.session.id);
      return [];
    },
    // A subagent that has this extension runs only some of its functions, and of those only this one before every call.
    permit(_, ctx) {
      if (ctx.parent) recorderOf(ctx, confinement).reporting.add(ctx.session.id);
      return undefined;
    },
    async beforeStart(call, ctx) {
      const recorder = recorderOf(ctx, confinement);
      if (call.tool.name === UNDO) await recorder.beforeUndo(rootOf(ctx));
      else if (mayWrite(call))
        await recorder.beforeCall(rootOf(ctx), call.caller.session.id, await needsSnapshots(call, call.caller));
    },
    async shape(parts, call, ctx) {
      if (!mayWrite(call)) return parts;
      const untracked = await needsSnapshots(call, ctx);
      const { background, tty } = Object(call.input);
      const isMoved = parts.some((part) => part.type === "detail" && Object(part.value).job);
      const job = untracked && (background === true || tty === true || isMoved);
      await recorderOf(ctx, confinement).afterCall(rootOf(ctx), ctx.session.id, { untracked, job, hooked });
      return parts;
    },
    async rest(ctx) {
      const recorder = recorderOf(ctx, confinement);
      await (ctx.parent ? recorder.betweenSteps(rootOf(ctx), ctx.session.id) : recorder.onIdle(ctx));
    },
  };
}

const mayWrite = ({ tool, tool: { name, readOnly }, input }: ToolCall) =>
  !("inCopy" in tool) && !name.startsWith(UNDO) && !(typeof readOnly === "function" ? readOnly(input) : readOnly);
