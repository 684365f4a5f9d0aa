import { cut } from "../context/render.ts";
import { dataOf, text } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { draft } from "../core/events.ts";
import { strict } from "../core/options.ts";
import { type Call, recall } from "../core/state.ts";
import { openWaits } from "../core/status.ts";
import { childOf, postOf } from "../runtime/inbox.ts";
import { Log } from "../runtime/log.ts";
import { type Run, runOf, TAINT } from "../runtime/run.ts";
import type { Taint } from "../tools/context.ts";
import { type Tool, tool } from "../tools/tool.ts";

/** How far back a child's log is read for its latest calls, how many are shown, and how much of each. */
const RECENT = { events: 60, calls: 5, characters: 200 };

interface SubagentsInput {
  id?: string;
  steer?: string;
  stop?: boolean;
}

/** Lets a model look at, steer and stop its background subagents. */
export const subagentsTool: Tool<SubagentsInput, string> = tool({
  name: "subagents",
  description: "Show your background subagents, or steer or stop one.",
  input: strict({
    type: "object",
    properties: { id: { type: "string" }, steer: { type: "string", minLength: 1 }, stop: { type: "boolean" } },
  }),
  readOnly: true,
  recovery: "retry",
  async run({ id, steer, stop }: SubagentsInput, ctx) {
    const run = runOf(ctx);
    const running = Object.values(run.state.calls).filter(({ detached }) => detached);
    const chosen = running.filter((call) => id === undefined || call.id === id);
    const [call] = chosen;
    if (!call) return `${id ?? "No subagent"} is ${id ? "not " : ""}running. You are told of each one's end.`;
    if (!steer && !stop) return (await Promise.all(chosen.map((one) => describe(run, one)))).join("\n\n");
    if (chosen.length > 1)
      throw new PerdureError("invalid-input", `Give the id of one: ${running.map(({ id }) => id).join(", ")}.`);
    if (stop) {
      if (!call.cancelled) run.record(draft("call.cancelled", { call: call.id }));
      return `${call.id} is being stopped.`;
    }
    const spawn = spawnOf(run, call);
    if (!spawn) throw new PerdureError("not-started", `${call.id} has no child at work. Stop it, and start another.`);
    const message = draft("message.received", { by: ctx.user }, [text(steer ?? "")]);
    await run.services.store.post(postOf(await childOf(run, spawn), message, `steer ${ctx.idempotencyKey}`));
    return `${call.id} will read that at its next step.`;
  },
});

/** The call, at any depth below this one, that waits for a child. */
function spawnOf(run: Run, { id }: Call): Call | undefined {
  const nested = Object.values(run.state.calls).filter(({ parent }) => parent === id);
  return nested.map((call) => (call.wait?.kind === "child" ? call : spawnOf(run, call))).find(Boolean);
}

async function describe(run: Run, call: Call): Promise<string> {
  const spawn = spawnOf(run, call);
  if (!spawn) return `${call.id}: ${call.cancelled ? "stopping" : "waiting for its turn, or finishing"}`;
  const log = await new Log(run.services.store, await childOf(run, spawn)).load();
  const { state } = log;
  // The child's activity is shown here, so its taint spreads to the parent.
  run.ctx.addTaint(recall<Taint>(state, TAINT) ?? {});
  const calls = (await log.after(Math.max(0, state.seq - RECENT.events))).flatMap((event) =>
    event.type === "call.requested" && !event.data.parent
      ? `  ${event.data.name} ${cut(JSON.stringify(dataOf(event.content)) ?? "", RECENT.characters)}`
      : [],
  );
  const waits = openWaits(state).map(({ kind }) => kind);
  const heading = `${call.id}: ${waits.length ? `waiting (${waits.join(", ")})` : "running"}, ${state.steps} steps so far`;
  return [heading, ...calls.slice(-RECENT.calls)].join("\n");
}
