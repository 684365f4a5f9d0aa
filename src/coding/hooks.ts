// Commands from the settings, as guardrails. They are the user's own, so they run outside the sandbox.

import { spawn } from "node:child_process";
import { textOf } from "../core/content.ts";
import { type Event, type Extension, type Guardrail, PerdureError, type SessionContext } from "../index.ts";
import { matches, splitPattern } from "../policy/wildcard.ts";
import { orUndefined } from "../settings/paths.ts";
import type { Settings } from "../settings/settings.ts";
import type { Verdict } from "../tools/extension.ts";

type HookSettings = NonNullable<Settings["hooks"]>;
type HookCommand = NonNullable<HookSettings["beforeCall"]>[number];

const DEFAULT_TIMEOUT = 60_000;
const MAX_TIMEOUT = 2 ** 31 - 1;
const MAX_OUTPUT = 4 << 20;

// The hook leads a process group with a watcher in it, which kills the group when our end of its pipe closes. So a
// hook and all that it started die when it ends, when we give up on it, and when this process is killed.
const WRAPPER_SCRIPT = '(read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec bash -c "$1" 3<&-';

/** One guardrail for each hook, in the order of the settings. A hook that fails in any way blocks. */
export function hookGuardrails(hooks: HookSettings = {}, workspace: string): Guardrail[] {
  const each = (event: keyof HookSettings, guardrail: (runHook: RunHook) => Guardrail) =>
    (hooks[event] ?? []).map((hook) => ({
      name: nameOf(hook, event),
      appliesTo: (tool: string) => matchesTool(hook, tool),
      ...guardrail(guardrailRunner(hook, event, workspace)),
    }));
  return [
    ...each("input", (runHook) => ({ input: (text, ctx) => runHook({ text }, ctx) })),
    ...each("beforeCall", (runHook) => ({ beforeCall: (call, ctx) => runHook(call, ctx) })),
    ...each("afterCall", (runHook) => ({ afterCall: (call, ctx) => runHook(call, ctx) })),
    ...each("output", (runHook) => ({ output: (text, ctx, { final }) => runHook({ text, final }, ctx) })),
  ];
}

/** Record namespaces: what the `sessionStart` hooks printed, and the last event that the others were told of. */
const STARTED = "hooks.started";
const LAST_NOTIFIED = "hooks.heard";
const MAX_NOTE = 10_000;
const starting = new WeakSet<SessionContext>();
const USER_WAITS = ["approval", "question", "unknown-outcome"];

/** The hooks that are notified of a session's start, a turn's end and a waiting question. They block nothing. */
export function hookEvents(
  { sessionStart = [], turnEnd = [], waiting = [] }: HookSettings = {},
  workspace: string,
): Extension[] {
  if (sessionStart.length + turnEnd.length + waiting.length === 0) return [];
  async function notify(
    hooks: HookCommand[],
    event: keyof HookSettings,
    payload: object,
    ctx: SessionContext,
    signal: AbortSignal,
  ) {
    const request = requestOf(event, workspace, payload, ctx);
    const printed: string[] = [];
    for (const hook of hooks) {
      try {
        printed.push(outputOf(await run(hook, request, workspace, signal)));
      } catch (error) {
        if (!(error instanceof PerdureError)) throw error;
        ctx.notice(`The ${event} hook ${error.message}`);
      }
    }
    return printed.join("\n").trim();
  }
  const extension: Extension = {
    async notes(ctx) {
      if (ctx.parent) return [];
      if (ctx.recall(LAST_NOTIFIED) === undefined) await ctx.remember(LAST_NOTIFIED, ctx.turn);
      if (ctx.recall(STARTED) === undefined && sessionStart.length > 0 && !starting.has(ctx)) {
        // A module that builds on the coding agent has this extension twice, and notes are asked for at once.
        starting.add(ctx);
        const printed = await notify(sessionStart, "sessionStart", {}, ctx, ctx.signal);
        await ctx.remember(STARTED, printed.slice(0, MAX_NOTE).toWellFormed());
      }
      const text = ctx.recall<string>(STARTED);
      return text ? [{ topic: STARTED, text: `The user's hook for the session's start printed:\n\n${text}` }] : [];
    },
    async rest(ctx) {
      const lastSeq = ctx.recall<number>(LAST_NOTIFIED);
      if (ctx.parent || lastSeq === undefined) return;
      const events = await ctx.events(lastSeq);
      const notifications = [...notificationsIn(events)];
      if (notifications.length > 0) await ctx.remember(LAST_NOTIFIED, events.at(-1)?.seq);
      // Not the session's signal, since the hooks must also run for an interrupted turn.
      const { signal } = new AbortController();
      for (const [event, payload] of notifications)
        await notify({ turnEnd, waiting }[event], event, payload, ctx, signal);
    },
  };
  return [extension];
}

/** The ends of the model's turns, and then one question, if any is still open. */
function* notificationsIn(events: readonly Event[]): Generator<["turnEnd" | "waiting", object]> {
  const open = new Map<string, { kind: string; reason?: string }>();
  let text = "";
  let ordered = false;
  for (const event of events) {
    if (event.type === "order.received") ordered = true;
    if (event.type === "model.requested") ordered = false;
    if (event.type === "model.replied") text = textOf(event.content);
    if (event.type === "wait.opened") open.set(event.data.call, event.data);
    if (event.type === "child.reported") open.set(event.data.call, event.data.waiting[0] ?? { kind: "child" });
    if (event.type === "call.started" || event.type === "call.finished") open.delete(event.data.call);
    if (event.type !== "turn.ended") continue;
    if (!ordered || text) yield ["turnEnd", { status: event.data.status, text }];
    text = "";
    open.clear();
  }
  const question = [...open.values()].find(({ kind }) => USER_WAITS.includes(kind));
  if (question) yield ["waiting", { kind: question.kind, reason: question.reason }];
}

/** What a hook gets on its standard input. */
const requestOf = (event: string, workspace: string, payload: object, ctx: SessionContext) =>
  `${JSON.stringify({ event, session: ctx.session.name, workspace, ...payload })}\n`;

const nameOf = ({ command, tool }: HookCommand, event: string) =>
  `${event} hook${tool ? ` for ${tool}` : ""}: ${command}`;

const matchesTool = (hook: HookCommand, tool: string) =>
  (hook.tool ?? "*").split(/[|,]/).some((name) => matches(splitPattern(name.trim().toLowerCase()), tool.toLowerCase()));

type RunHook = <T>(
  payload: { tool?: string; text?: string; final?: boolean },
  ctx: SessionContext,
) => Promise<Verdict<T> | undefined>;

function guardrailRunner(hook: HookCommand, event: keyof HookSettings, workspace: string): RunHook {
  return async <T>(payload: Parameters<RunHook>[0], ctx: SessionContext) => {
    if (!matchesTool(hook, payload.tool ?? "")) return undefined;
    const request = requestOf(event, workspace, payload, ctx);
    try {
      return verdictOf(await run(hook, request, workspace, ctx.signal), event) as Verdict<T> | undefined;
    } catch (error) {
      // An interrupt is no verdict, and must not be logged as one.
      ctx.signal.throwIfAborted();
      if (!(error instanceof PerdureError)) throw error;
      return { block: `The hook ${error.message}` };
    }
  };
}

const failed = (how: string) => new PerdureError("hook-failed", how);

interface HookOutput {
  code: number | string;
  stdout: string;
  stderr: string;
}

function run({ command, timeout = DEFAULT_TIMEOUT }: HookCommand, input: string, cwd: string, signal: AbortSignal) {
  signal.throwIfAborted();
  const child = spawn("/bin/sh", ["-c", WRAPPER_SCRIPT, "hook", command], {
    cwd,
    detached: true,
    stdio: Array(4).fill("pipe"),
  });
  const output = { stdout: "", stderr: "" };
  let stop = () => {};
  let timer: NodeJS.Timeout;
  return new Promise<HookOutput>((resolve, reject) => {
    stop = () => reject(signal.reason);
    signal.addEventListener("abort", stop);
    const timedOut = `did not answer within ${timeout / 1000} seconds. Raise its "timeout" in the settings.`;
    timer = setTimeout(() => reject(failed(timedOut)), Math.min(timeout, MAX_TIMEOUT));
    child.on("error", (error) => reject(failed(`could not start: ${error.message}`)));
    child.on("exit", () => child.stdio[3]?.destroy());
    child.on("close", (code, killedBy) => resolve({ code: code ?? String(killedBy), ...output }));
    for (const name of ["stdout", "stderr"] as const) {
      child[name].setEncoding("utf8").on("data", (text: string) => {
        output[name] += text;
        if (output[name].length > MAX_OUTPUT) reject(failed("printed more than 4 MB."));
      });
    }
    // A hook need not read its input.
    child.stdin.on("error", () => {}).end(input);
  }).finally(() => {
    clearTimeout(timer);
    signal.removeEventListener("abort", stop);
    for (const stream of child.stdio) stream?.destroy();
  });
}

function outputOf({ code, stdout, stderr }: HookOutput): string {
  const printed = stdout.trim();
  if (code !== 0) throw failed(`ended with ${code}. ${`${printed}\n${stderr}`.trim().slice(-4000)}`.trim());
  return printed;
}

function verdictOf(outcome: HookOutput, event: keyof HookSettings): Verdict<unknown> | undefined {
  const printed = outputOf(outcome);
  // Hooks such as formatters print ordinary text. Only output that starts with "{" must be a verdict.
  if (!printed.startsWith("{")) return undefined;
  const verdict = orUndefined<object>(() => JSON.parse(printed));
  const types = new Map([
    ["block", "string"],
    ["note", "string"],
    ["rewrite", event === "beforeCall" ? "object" : "string"],
  ]);
  const fits = ([key, value]: [string, unknown]) =>
    types.has(key) && (value === null || typeof value === types.get(key));
  if (!verdict || !Object.entries(verdict).every(fits)) {
    const remedy = 'Output that starts with { must be a JSON object with "block", "rewrite" or "note".';
    throw failed(`printed no verdict, but: ${printed.slice(0, 200).toWellFormed()}\n${remedy}`);
  }
  const { block, rewrite, note } = verdict as Record<string, string | null | undefined>;
  return {
    block: block === "" ? "Blocked by a hook." : (block ?? undefined),
    rewrite: rewrite ?? undefined,
    note: note ?? undefined,
  };
}
