import { text } from "../core/content.ts";
import type { Effect } from "../core/effects.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import { type Draft, draft } from "../core/events.ts";
import { whyUnknown } from "../core/recovery.ts";
import type { Call } from "../core/state.ts";
import { editNote } from "../tools/approval.ts";
import {
  check,
  execute,
  inspect,
  outcome,
  type Passage,
  refuse,
  review,
  reviewedInput,
  Thrown,
  unknownTool,
} from "../tools/gateway.ts";
import type { SharedLimit } from "../tools/retry.ts";
import type { Stop } from "../tools/stop.ts";
import type { Tool } from "../tools/tool.ts";
import { parseContext } from "./app-context.ts";
import { Divergence, Replay } from "./replay.ts";
import type { Run } from "./run.ts";
import { dropJudged, guardrailsFor, keepUnjudged, readUnjudged } from "./withholding.ts";
import { Cancelled, runWorkflow } from "./workflow.ts";

type CallEffect = Extract<Effect, { type: "review" | "run" | "check" | "inspect" }>;

/** Takes a call through one stage of the gateway. */
export async function performCall(run: Run, effect: CallEffect, stop: Stop): Promise<Draft[]> {
  const { call } = effect;
  const { journal } = run;
  if (effect.type === "run" && call.recovery === "replay") return replay(run, call, stop);
  if (effect.type !== "review") await journal.synced();

  const atOutcome: Draft[] = [];
  const tool = call.parent ? await nestedTool(run, call) : ownTool(run, call);
  if (!tool) return withoutTool(run, effect);
  const content = journal.held(call.input)?.content ?? (await journal.content(call.input));
  const passage = passageOf(run, call, { tool, content, stop, atOutcome });
  const misfit = tool.context && (await giveOwnContext(run, passage));
  if (misfit && effect.type === "review") return refuse(call, "error", misfit.message);
  if (misfit) throw misfit;
  switch (effect.type) {
    case "review": {
      if (call.asked) passage.asked = await journal.content(call.asked);
      const reviewed = await review(passage, effect.ahead);
      return call.edited ? [...editNote(passage, reviewed), ...reviewed] : reviewed;
    }
    case "run":
      return (await execute(passage)).concat(atOutcome);
    case "check":
      return (await check(passage)).concat(atOutcome);
    case "inspect":
      await dropJudged(run);
      return inspect(passage, await readUnjudged(run, call));
  }
}

/** A tool with a schema for the context gets what that schema gives back. Says why not, if it does not fit. */
async function giveOwnContext(run: Run, { tool, ctx }: Passage): Promise<Error | undefined> {
  try {
    const value = await parseContext(tool.context, run.context.given, `"${tool.name}"`);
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

type Makings = Pick<Passage, "tool" | "content" | "stop"> & { atOutcome: Draft[] };

function passageOf(run: Run, call: Call, { tool, content, stop, atOutcome }: Makings): Passage {
  // Rules, masks and guardrails are about tools. A step is its workflow's own code, which they have already let in.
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
    withhold: (parts) => keepUnjudged(run, call, parts),
  };
}

async function admit(run: Run, call: Call, limit: SharedLimit, stop: Stop): ReturnType<Passage["admit"]> {
  const isLeaving = () => stop.cause !== undefined || run.root.draining;
  const admission = await run.services.limits.admit(limit, {
    key: run.keyOf(call),
    session: run.journal.row,
    isLeaving,
  });
  if (!admission || "notBefore" in admission) return admission;
  if (isLeaving() || !run.state.calls[call.id]) return void admission.release();
  run.places.set(call.id, () => {
    run.places.delete(call.id);
    void admission.release();
  });
  return true;
}

/** The model made the name up, or the agent has lost the tool since the call began. */
function withoutTool(run: Run, { type, call }: CallEffect): Draft[] {
  if (type === "inspect") {
    const words = `The call ran, and its result is withheld: the tool ${call.name} went before guardrails had judged it.`;
    return [draft("call.finished", { call: call.id, status: call.status ?? "ok" }, [text(words)])];
  }
  if (type !== "check") return unknownTool(call, run.agent.tools);
  const known = [text(`The tool ${call.name} is gone, so it cannot be asked.`)];
  return [draft("wait.opened", { call: call.id, kind: "unknown-outcome", reason: whyUnknown(call) }, known)];
}

/** Runs a tool's code over its recorded nested calls, and on from there. */
async function replay(run: Run, call: Call, stop: Stop): Promise<Draft[]> {
  // Made before anything is awaited, since effects on its nested calls start right after this one.
  const replay = new Replay(run, call);
  const atOutcome: Draft[] = [];
  try {
    const tool = call.parent ? await nestedTool(run, call) : ownTool(run, call);
    if (tool?.recovery !== "replay") throw new Divergence(call, "it is no longer one of the agent's workflows");
    const passage = passageOf(run, call, { tool, content: await run.journal.content(call.input), stop, atOutcome });
    const misfit = tool.context && (await giveOwnContext(run, passage));
    if (misfit) throw misfit;
    const input = await reviewedInput(passage).catch((error) => {
      throw new Divergence(call, messageOf(error));
    });
    const ended = await runWorkflow(run, replay, passage, input);
    if ("value" in ended) return [...(await outcome(passage, input, "ok", ended.value)), ...atOutcome];
    const status = ended.error instanceof Cancelled ? "cancelled" : "error";
    const drafts = await outcome(passage, input, status, new Thrown(ended.error, ended.message));
    if (ended.causes?.length) for (const { data } of drafts) Object.assign(data, { causes: ended.causes });
    return drafts;
  } catch (error) {
    const { code, message } = error instanceof PerdureError ? error : { code: "internal", message: messageOf(error) };
    // An interrupt is the way out for a session whose old code is gone for good.
    if (call.cancelled) return [draft("call.finished", { call: call.id, status: "unknown" }, [text(message)])];
    return [draft("call.lost", { call: call.id, cause: "shutdown" }), draft("run.failed", { code, message })];
  } finally {
    replay.drop();
  }
}
