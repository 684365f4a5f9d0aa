import type { Extension, SessionContext, Tool } from "../../index.ts";
import type { Confinement } from "../confinement.ts";
import { whyOnlyLooking } from "../plan.ts";
import { recorderOf, rootOf } from "./recorder.ts";
import { UNDO } from "./timeline.ts";

/**
 * Tools during which nothing is presumed to be the agent's. They change no file of the workspace, or record exactly what
 * they change, or work through other calls. Work that one of them does in a step of its own would go unrecorded.
 */
const ACCOUNTED_FOR = new Set(
  "write edit task attempts run_code goal todo memory plan_mode allow_hosts schedule".split(" "),
);

interface Call {
  tool: Tool;
  input: unknown;
}

/**
 * Records who changes which file, for `undo`, `diff` and `restore`. With `hooked`, the user's hooks run after each call,
 * and what they change, as a formatter does, counts as part of it.
 */
export function history(confinement: Confinement, { hooked = false } = {}): Extension {
  const { mode, tier } = confinement.policy;
  // The files are on another machine.
  if (tier?.kind === "ssh") return {};

  async function mayWriteUnseen({ tool, input }: Call, ctx: SessionContext): Promise<boolean> {
    if (tool.name !== "bash") return !ACCOUNTED_FOR.has(tool.name);
    const { command, outside } = Object(input);
    if (!outside && (mode === "read-only" || whyOnlyLooking(ctx))) return false;
    return !(await import("./reading-commands.ts")).onlyReads(String(command));
  }

  return {
    async notes(ctx) {
      if (ctx.parent) return [];
      recorderOf(ctx, confinement).warmUp(ctx);
      await recorderOf(ctx, confinement).betweenSteps(ctx);
      return [];
    },
    async beforeStart(call, ctx) {
      const recorder = recorderOf(ctx, confinement);
      if (call.tool.name === UNDO) await recorder.beforeUndo(rootOf(ctx));
      else if (mayWrite(call)) await recorder.beforeCall(rootOf(ctx), await mayWriteUnseen(call, call.caller));
    },
    async shape(parts, call, ctx) {
      if (!mayWrite(call)) return parts;
      const unseen = await mayWriteUnseen(call, ctx);
      const { background, tty } = Object(call.input);
      const isMoved = parts.some((part) => part.type === "detail" && Object(part.value).job);
      const job = unseen && (background === true || tty === true || isMoved);
      await recorderOf(ctx, confinement).afterCall(rootOf(ctx), { unseen, job, hooked });
      return parts;
    },
    async rest(ctx) {
      if (!ctx.parent) await recorderOf(ctx, confinement).rest(ctx);
    },
  };
}

const mayWrite = ({ tool, tool: { name, readOnly }, input }: Call) =>
  !("inCopy" in tool) && !name.startsWith(UNDO) && !(typeof readOnly === "function" ? readOnly(input) : readOnly);
