import { type Amount, DIMENSIONS } from "../core/budget.ts";
import { json, type Part } from "../core/content.ts";
import { signalFor } from "../core/decide.ts";
import { milliseconds } from "../core/duration.ts";
import { PerdureError } from "../core/errors.ts";
import { type Draft, draft, type Waiting } from "../core/events.ts";
import { type Limits, tighten } from "../core/limits.ts";
import { opaqueId } from "../core/session-id.ts";
import { type Call, recall, type State } from "../core/state.ts";
import { unownedStatus } from "../core/status.ts";
import { NO_USAGE } from "../core/usage.ts";
import type { SessionRow } from "../store/store.ts";
import { asInput, encode } from "../tools/codec.ts";
import type { Taint } from "../tools/context.ts";
import { rejectCall } from "../tools/gateway.ts";
import type { Stop } from "../tools/stop.ts";
import { NOTHING_TO_UNDO, undoSubagent } from "./compensation.ts";
import { newSession } from "./creation.ts";
import { answerKey, childOf, postOf } from "./inbox.ts";
import type { NestedCall } from "./replay.ts";
import { withExactOutput } from "./report.ts";
import { type Run, TAINT } from "./run.ts";
import { hasInputGuardrail } from "./screening.ts";

const MAX_DEPTH = 8;
type Spawn = NonNullable<NestedCall["spawn"]>;

/**
 * A tree of sessions is driven from its root. A parent stays due until it has logged its child's status, and driving an
 * idle child only reads it again. So a crash cannot leave a parent waiting for a child that has ended.
 */
export async function performChild(run: Run, call: Call, stop: Stop): Promise<Draft[]> {
  const spawn = (await run.replays.get(call.parent ?? "")?.issued(call.id))?.spawn;
  if (!spawn) throw new PerdureError("divergence", `The workflow no longer spawns ${call.name}.`);
  if (spawn.undoes) run.services.orderedTools.set(undoSubagent.name, undoSubagent);
  if (call.wait) return drive(run, call, spawn, stop);
  if (spawn.undoes) return orderUndo(run, call, spawn.undoes);
  const prompt = await run.journal.content(call.input);
  return run.budget.reserveForChild(spawn.limits ?? {}, stop, (left) =>
    stop.cause ? [] : create(run, call, spawn, prompt, left),
  );
}

/** The order is keyed by the call's id, so posting it again after a crash changes nothing. */
async function orderUndo({ services, journal }: Run, call: Call, name: string): Promise<Draft[]> {
  const row = await services.store.find(journal.row.tenant, { name });
  if (row?.parent !== journal.row.id) return rejectCall(call, "error", `The subagent's session ${name} is gone.`);
  await journal.synced();
  await services.store.post(postOf(row, draft("order.received", { tool: undoSubagent.name }, [json({})]), call.id));
  return [draft("wait.opened", { call: call.id, kind: "child", name })];
}

/** Records its events synchronously, so that siblings that start together see each other's reservations. */
function create(run: Run, call: Call, spawn: Spawn, prompt: Part[], left: Amount): Draft[] {
  const { state, journal, services } = run;
  if (call.cancelled || !state.calls[call.id]) return [];
  const limits = childLimits(state, left, spawn.limits);
  if (typeof limits === "string") return rejectCall(call, "error", `${limits} Do the work yourself.`);

  const key = opaqueId(`${state.key}-${call.id}-child`);
  const name = `${spawn.agent.name.replace(/[^\p{L}\p{N}_-]+/gu, "-").slice(0, 40)}-${opaqueId(key).slice(0, 12)}`;
  const { tenant, id, workspace } = journal.row;
  const parent = { session: journal.row.name, call: call.id, limits };
  const taint = draft("record", { namespace: TAINT, value: run.ctx.taint });
  const message = draft("message.received", { by: run.ctx.user }, prompt);
  // Input guardrails check a message as it leaves the inbox.
  const inbox = hasInputGuardrail(spawn.agent) ? [{ key: "prompt", body: JSON.stringify(message) }] : undefined;
  const events = inbox ? [taint] : [taint, message];
  const place = { tenant, name, workspace, parent: id, agent: spawn.agent.name };
  const until = spawn.timeout === undefined ? undefined : services.clock.now() + milliseconds(spawn.timeout);
  const owned = DIMENSIONS.filter((name) => Number.isFinite(spawn.limits?.[name]));
  const reserved = Object.fromEntries(owned.map((name) => [name, limits[name]]));
  journal.include({ create: { ...newSession(place, services.clock.now(), { key, parent }, events), inbox } });
  run.record(draft("wait.opened", { call: call.id, kind: "child", name, until, reserved }));
  return [];
}

/** The limits for a new child, or the reason that it cannot start. */
function childLimits({ config, turn }: State, left: Amount, asked: Limits = {}): Limits | string {
  const { depth = MAX_DEPTH, children, ...own } = config?.limits ?? {};
  if (depth < 1) return "Subagents cannot nest any deeper.";
  if (children !== undefined && (turn?.spent.children ?? 0) >= children) {
    return `This turn has started its limit of ${children} subagents.`;
  }
  const limits: Limits = { ...own, depth: Math.min(depth, MAX_DEPTH) - 1 };
  // Each level may fan out less than the last, which bounds the whole tree.
  if (children !== undefined) limits.children = Math.max(1, Math.floor(children / 4));
  for (const name of DIMENSIONS) {
    if (own[name] === undefined) continue;
    if (left[name] <= 0) return `No ${name === "cost" ? "money is" : "tokens are"} left for a subagent.`;
    limits[name] = Math.min(own[name], asked[name] === undefined ? left[name] / 2 : left[name]);
  }
  return tighten(limits, asked);
}

async function drive(run: Run, call: Call, { agent, undoes }: Spawn, stop: Stop): Promise<Draft[]> {
  const { store, clock } = run.services;
  await run.journal.synced();
  const row = await childOf(run, call);
  for (const wait of call.child?.waiting ?? []) await passSignal(run, call, wait, row);
  const seen = run.state.seq;
  await run.journal.synced();
  const interrupt = async () => {
    if (call.cancelled) await store.post(postOf(row, draft("interrupt.received", {}), "cancelled"));
  };
  // A post that fails is made again when the child is next driven, since its call is still cancelled.
  stop.onStop = () => void interrupt().catch(() => {});
  await interrupt();
  if (run.root.draining) return [];

  const { result, state: child } = await run.ownership.drive(row, { agent, parent: run });
  run.ctx.addTaint(recall<Taint>(child, TAINT) ?? {});
  const { state, wakeAt } = unownedStatus(child, clock.now());
  const waiting = state === "waiting" ? result.waiting : [];
  // The child's usage before the undo has already been counted.
  const usage = undoes ? NO_USAGE : result.usage;
  const data = { call: call.id, seen, usage, waiting: waiting.map(withoutDetails), wakeAt };
  const report = draft("child.reported", data, waiting.length ? [json(waiting)] : undefined);
  if (state === "idle" && undoes && result.error) return [report, ...rejectCall(call, "error", result.error.message)];
  const outcome = undoes && result.output === NOTHING_TO_UNDO ? NOTHING_TO_UNDO : await withExactOutput(result);
  if (state === "idle")
    return [report, draft("call.finished", { call: call.id, status: "ok" }, asInput(encode(outcome)))];
  const { failure, epoch } = child;
  if (failure?.epoch !== epoch) return [report];
  return [report, draft("run.failed", { code: failure.code, message: failure.message, retryable: failure.retryable })];
}

/** Forwards a signal that this session buffered before the child waited for it. */
async function passSignal(run: Run, call: Call, wait: Waiting, child: SessionRow): Promise<void> {
  const signal = signalFor(wait, run.state.signals);
  const value = signal && (await run.journal.content(signal.seq));
  // A sibling may have taken it meanwhile, or a later one answered the wait.
  if (!signal || !run.state.signals.includes(signal) || !call.child?.waiting.includes(wait)) return;
  const answer = draft("wait.answered", { wait: wait.id, answer: "done" }, value);
  run.journal.include({ post: postOf(child, answer, answerKey(wait.id)) });
  run.record(draft("wait.answered", { wait: `${call.wait?.id}.${wait.id}`, answer: "done", signal: signal.seq }));
}

const withoutDetails = ({ input: _, preview: __, ...rest }: Waiting): Waiting => rest;
