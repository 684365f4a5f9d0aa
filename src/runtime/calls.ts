import { text } from "../core/content.ts";
import type { Effect } from "../core/effects.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import { type Draft, draft } from "../core/events.ts";
import { unknownOutcomeReason } from "../core/recovery.ts";
import type { Call } from "../core/state.ts";
import { editNote } from "../tools/approval.ts";
import {
  type CallContext,
  check,
  execute,
  inspect,
  outcomeEvents,
  rejectCall,
  review,
  reviewedInput,
  ThrownResult,
  unknownTool,
} from "../tools/gateway.ts";
import type { SharedLimit } from "../tools/retry.ts";
import type { Stop } from "../tools/stop.ts";
import type { Tool } from "../tools/tool.ts";
import { parseContext } from "./app-context.ts";
import { Divergence, Replay } from "./replay.ts";
import type { Run } from "./run.ts";
import { dropScreened, guardrailsFor, readUnscreened, saveUnscreened } from "./screening.ts";
import { Cancelled, runWorkflow } from "./workflow.ts";

type CallEffect = Extract<Effect, { type: "review" | "run" | "check" | "inspect" }>;

/** Runs one stage of the gateway for a call. */
export async function performCall(run: Run, effect: CallEffect, stop: Stop): Promise<Draft[]> {
  const { call } = effect;
  const { journal } = run;
  if (effect.type === "run" && call.recovery === "replay") return replay(run, call, stop);
  if (effect.type !== "review") await journal.synced();

  const atOutcome: Draft[] = [];
  const tool = call.parent ? await nestedTool(run, call) : ownTool(run, call);
  if (!tool) return withoutTool(run, effect);
  const content = journal.cached(call.input)?.content ?? (await journal.content(call.input));
  const context = callContextOf(run, call, { tool, content, stop, atOutcome });
  const contextError = tool.context && (await applyToolContext(run, context));
  if (contextError && effect.type === "review") return rejectCall(call, "error", contextError.message);
  if (contextError) throw contextError;
  switch (effect.type) {
    case "review": {
      if (call.asked) context.asked = await journal.content(call.asked);
      const reviewed = await review(context, effect.ahead);
      return call.edited ? [...editNote(context, reviewed), ...reviewed] : reviewed;
    }
    case "run":
      return (await execute(context)).concat(atOutcome);
    case "check":
      return (await check(context)).concat(atOutcome);
    case "inspect":
      await dropScreened(run);
      return inspect(context, await readUnscreened(run, call));
  }
}

/** Sets `ctx.context` to the output of the tool's own context schema. Returns the error if it does not fit. */
async function applyToolContext(run: Run, { tool, ctx }: CallContext): Promise<Error | undefined> {
  try {
    const value = await parseContext(tool.context, run.context.raw, `"${tool.name}"`);
    Object.defineProperty(ctx, "context", { value });
    return undefined;
  } catch (error) {
    return error as Error;
  }
}

async function nestedTool(run: Run, { id, parent = "" }: Call): Promise<Tool | undefined> {
  return (await run.replays.get(parent)?.issued(id))?.tool?.();
}

function ownTool(run: Run, call: Call): Tool | undefined {
  const own = run.agent.tools.find(({ name }) => name === call.name);
  if (call.ordered) return run.services.orderedTools.get(call.name) ?? own;
  return own?.hidden && !call.follows ? undefined : own;
}

type CallParts = Pick<CallContext, "tool" | "content" | "stop"> & { atOutcome: Draft[] };

function callContextOf(run: Run, call: Call, { tool, content, stop, atOutcome }: CallParts): CallContext {
  // Rules, masks and guardrails apply to tools only. A step is part of a workflow, which they have already allowed.
  const isTool = call.kind === "tool";
  return {
    call,
    tool,
    content,
    ctx: run.toolContext(call, stop, atOutcome),
    stop,
    authorities: isTool ? run.authorities : [],
    guardrails: isTool ? guardrailsFor(run, tool.name) : [],
    redactors: call.kind === "step" ? run.authorities.flatMap(({ extensions }) => extensions) : [],
    clock: run.services.clock,
    cap: call.parent ? undefined : run.cap,
    admit: (limit) => admit(run, call, limit, stop),
    isWanted: () => !call.cancelled && (call.shielded || !run.replays.get(call.parent ?? "")?.hasEnded),
    synced: () => run.journal.synced(),
    withhold: (parts) => saveUnscreened(run, call, parts),
  };
}

async function admit(run: Run, call: Call, limit: SharedLimit, stop: Stop): ReturnType<CallContext["admit"]> {
  const isLeaving = () => stop.cause !== undefined || run.root.draining;
  const admission = await run.services.limits.admit(limit, {
    key: run.idempotencyKeyOf(call),
    session: run.journal.row,
    isLeaving,
  });
  if (!admission || "notBefore" in admission) return admission;
  if (isLeaving() || !run.state.calls[call.id]) return void admission.release();
  run.limitSlots.set(call.id, () => {
    run.limitSlots.delete(call.id);
    void admission.release();
  });
  return true;
}

/** The model made the name up, or the tool was removed from the agent after the call began. */
function withoutTool(run: Run, { type, call }: CallEffect): Draft[] {
  if (type === "inspect") {
    const message = `The call ran, and its result is withheld: the tool ${call.name} was removed before guardrails had checked it.`;
    return [draft("call.finished", { call: call.id, status: call.status ?? "ok" }, [text(message)])];
  }
  if (type !== "check") return unknownTool(call, run.agent.tools);
  const known = [text(`The tool ${call.name} is gone, so it cannot be asked.`)];
  return [draft("wait.opened", { call: call.id, kind: "unknown-outcome", reason: unknownOutcomeReason(call) }, known)];
}

/** Replays a workflow over its recorded nested calls, and continues from there. */
async function replay(run: Run, call: Call, stop: Stop): Promise<Draft[]> {
  // Created before any await, since effects for its nested calls start right after this one.
  const replay = new Replay(run, call);
  const atOutcome: Draft[] = [];
  try {
    const tool = call.parent ? await nestedTool(run, call) : ownTool(run, call);
    if (tool?.recovery !== "replay") throw new Divergence(call, "it is no longer one of the agent's workflows");
    const context = callContextOf(run, call, { tool, content: await run.journal.content(call.input), stop, atOutcome });
    const contextError = tool.context && (await applyToolContext(run, context));
    if (contextError) throw contextError;
    const input = await reviewedInput(context).catch((error) => {
      throw new Divergence(call, messageOf(error));
    });
    const ended = await runWorkflow(run, replay, context, input);
    if ("value" in ended) return [...(await outcomeEvents(context, input, "ok", ended.value)), ...atOutcome];
    const status = ended.error instanceof Cancelled ? "cancelled" : "error";
    const drafts = await outcomeEvents(context, input, status, new ThrownResult(ended.error, ended.message));
    if (ended.causes?.length) for (const { data } of drafts) Object.assign(data, { causes: ended.causes });
    return drafts;
  } catch (error) {
    const { code, message } = error instanceof PerdureError ? error : { code: "internal", message: messageOf(error) };
    // An interrupt must be able to end a workflow whose old code is gone.
    if (call.cancelled) return [draft("call.finished", { call: call.id, status: "unknown" }, [text(message)])];
    return [draft("call.lost", { call: call.id, cause: "shutdown" }), draft("run.failed", { code, message })];
  } finally {
    replay.drop();
  }
}
