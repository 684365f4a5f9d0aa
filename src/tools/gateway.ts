import { cut } from "../context/render.ts";
import { dataOf, fullTextOf, isPageOutput, json, type Part, text, textOf } from "../core/content.ts";
import { milliseconds } from "../core/duration.ts";
import { codeOf, messageOf, stackFramesOf } from "../core/errors.ts";
import { type CallStatus, type Draft, draft, type Recovery } from "../core/events.ts";
import { unknownOutcomeReason } from "../core/recovery.ts";
import type { Call } from "../core/state.ts";
import { ALLOW } from "../policy/rules.ts";
import { approvalNeeded } from "./approval.ts";
import { parseArguments } from "./arguments.ts";
import { type Attempt, attempt } from "./attempt.ts";
import type { Clock } from "./clock.ts";
import {
  decodeLazily,
  encodeLazily,
  encodeThrown,
  isExact,
  isRawCopy,
  loadCodec,
  viewParts,
  wasThrown,
} from "./codec.ts";
import type { ToolContext } from "./context.ts";
import type { Extension, Guardrail } from "./extension.ts";
import { runGuardrails } from "./guardrails.ts";
import { type Authority, needsNoPermission, permissionFor } from "./permission.ts";
import { waitForRateLimit } from "./rate-limit.ts";
import { retryDelay, SHORT_WAIT_MS, type SharedLimit } from "./retry.ts";
import { isStandard, type Parsed, parse } from "./schema.ts";
import type { Stop } from "./stop.ts";
import { type RecoveryResult, settingFor, type Tool } from "./tool.ts";
import { fingerprint, partsOf } from "./values.ts";

const DEFAULT_TIMEOUT_MS = 300_000;
/** The most characters of a result's text that the log keeps. */
const MAX_STORED = 20_000_000;

/** Everything that the gateway needs for one call. Each stage returns the events that record its outcome. */
export interface CallContext {
  call: Call;
  tool: Tool;
  /** The input, as logged. */
  content: Part[];
  /** The input that an approver was asked about, if they changed it. */
  asked?: Part[];
  ctx: ToolContext;
  stop: Stop;
  authorities: readonly Authority[];
  guardrails: readonly Guardrail[];
  /** For a step, which has no authorities: the extensions that may redact secrets in its result. */
  redactors?: readonly Extension[];
  clock: Clock;
  /** How much of the result the model will be shown. A nested call's is not shown at all. */
  cap?: number;
  /**
   * Waits for a slot under the limit, held until the attempt ends. Otherwise returns when to retry, or undefined if
   * stopped.
   */
  admit(limit: SharedLimit): Promise<true | { notBefore: number } | undefined>;
  /** Whether anyone still waits for the call's result. */
  isWanted(): boolean;
  /** Resolves when all that is logged so far is on disk. */
  synced(): Promise<void>;
  /** Stores a result that guardrails have yet to check, where only `inspect` reads it. */
  withhold(parts: Part[]): Promise<void>;
}

/** Ends a call that never got as far as running. If an earlier attempt did, its outcome stays unknown. */
export function rejectCall(call: Call, status: CallStatus, message: string): Draft[] {
  const data = { call: call.id, status: call.loss ? "unknown" : status, hash: fingerprint(message) } as const;
  return [draft("call.finished", data, [text(message)])];
}

export function unknownTool(call: Call, tools: readonly Tool[]): Draft[] {
  const names = tools.filter(({ hidden }) => !hidden).map(({ name }) => name);
  const remedy = names.length ? `Call one of these: ${names.join(", ")}.` : "Answer without calling one.";
  return rejectCall(call, "error", `There is no tool named "${call.name}". ${remedy}`);
}

/** The tool's input, or an error that tells the model how to fix the call. */
type ParsedInput = { input: unknown; error?: undefined } | { error: string };

/** Caches the parsed input from review to execution. It is used once, since the tool may mutate it. */
const reviewed = new WeakMap<Call, { content: Part[]; input: unknown }>();

function inputOf({ call, tool, content }: CallContext): ParsedInput | Promise<ParsedInput> {
  if (call.cut)
    return { error: "The output limit cut this call short, so it did not run. Send it again, in smaller pieces." };
  if (!call.parent && !call.ordered && content[0]?.type === "text") {
    const { error } = parseArguments(content[0].text);
    return { error: `The arguments are not a valid JSON object: ${error}. Send the call again, with one JSON object.` };
  }
  const known = reviewed.get(call);
  reviewed.delete(call);
  if (known?.content === content) return known;
  return parseInput(tool, content).then(({ value, issues }) => {
    if (issues === undefined) return { input: value };
    return { error: `The arguments do not fit the schema of ${tool.name}:\n${issues}\nFix them and call again.` };
  });
}

/** If the schema rejects the exact value, such as a `Date`, its JSON form is tried. */
export async function parseInput({ input: schema }: Tool, content: Part[]): Promise<Parsed> {
  const takesExact = content.some(isExact) && (!schema || isStandard(schema));
  const exact = takesExact ? await parse(schema, await decodeLazily(content)) : undefined;
  if (exact && exact.issues === undefined) return exact;
  const plain = await parse(schema, copyOf(content));
  return plain.issues === undefined ? plain : (exact ?? plain);
}

/** The logged value is shared with the prompt, so other code gets a copy. */
function copyOf(content: Part[]): unknown {
  const value = dataOf(content);
  return typeof value === "object" ? JSON.parse(JSON.stringify(value)) : value;
}

/** Checks the schema, guardrails, permission, approval and rate limit. Unless `ahead` is set, the call then starts. */
export async function review(context: CallContext, ahead = false): Promise<Draft[]> {
  const { call, tool, ctx, authorities, clock } = context;
  try {
    const parsed = await inputOf(context);
    if (parsed.error !== undefined) return rejectCall(call, "error", parsed.error);
    const { input } = parsed;
    reviewed.set(call, { content: context.content, input });
    if (!call.reviewed && context.guardrails.some(({ beforeCall }) => beforeCall)) return await screenInput(context);

    const permission = needsNoPermission(tool, authorities)
      ? ALLOW
      : await permissionFor(tool, input, ctx, authorities);
    if (permission.verdict === "deny") return rejectCall(call, "denied", permission.reason);
    const asking = permission.verdict === "ask" && (await approvalNeeded(context, input, permission));
    if (asking) return [asking];
    if (ahead) return [draft("call.reviewed", { call: call.id })];

    if (tool.rateLimit) await waitForRateLimit(tool, clock, ctx.signal);
    const admission = !tool.limit || (await context.admit(tool.limit));
    if (!admission) return [];
    if (admission !== true) {
      const reason = `The limit "${tool.limit?.name}" is used up.`;
      return [
        draft("wait.opened", {
          call: call.id,
          kind: "timer",
          until: admission.notBefore,
          reason,
          failures: call.failures ?? 0,
        }),
      ];
    }
    const starting = { tool, input, caller: ctx };
    for (const { extensions, ctx } of authorities) {
      for (const extension of extensions) if (extension.beforeStart) await extension.beforeStart(starting, ctx);
    }
    const traits = settingFor(tool.traits, input);
    if (traits)
      ctx.addTaint({
        private: traits.private ? tool.name : undefined,
        untrusted: traits.untrusted ? tool.name : undefined,
      });
    const recovery = recoveryOf(tool, call);
    const deadline = recovery === "replay" || recovery === "retry" ? undefined : clock.now() + timeoutOf(tool, input);
    return [draft("call.started", { call: call.id, recovery, deadline })];
  } catch (error) {
    if (codeOf(error).startsWith("store-")) throw error;
    return rejectCall(call, "error", messageOf(error));
  }
}

async function screenInput({ call, tool, content, ctx, guardrails, synced }: CallContext): Promise<Draft[]> {
  await synced();
  const verdict = await runGuardrails(guardrails, copyOf(content), (guardrail, input) =>
    guardrail.beforeCall?.({ tool: tool.name, input }, ctx),
  );
  for (const note of verdict.notes) ctx.note(note);
  if (verdict.blocked) return rejectCall(call, "denied", verdict.blocked);
  const rewritten = verdict.rewritten ? [json(dataOf(partsOf(verdict.value)))] : undefined;
  return [draft("call.reviewed", { call: call.id }, rewritten)];
}

function recoveryOf({ recovery }: Tool, call: Call): Recovery {
  return typeof recovery === "function" ? "check" : (recovery ?? (call.readOnly ? "retry" : "ask"));
}

const timeoutOf = (tool: Tool, input: unknown) => milliseconds(settingFor(tool.timeout, input) ?? DEFAULT_TIMEOUT_MS);

/** The input of a call that has passed its review. */
export async function reviewedInput(context: CallContext): Promise<unknown> {
  const parsed = await inputOf(context);
  if (parsed.error !== undefined) throw new Error(parsed.error);
  return parsed.input;
}

/** Runs a call whose start is on disk. */
export async function execute(context: CallContext): Promise<Draft[]> {
  const { call, tool } = context;
  const parsed = await inputOf(context);
  if (parsed.error !== undefined) return rejectCall(call, "error", parsed.error);
  // Stopped before it began, this attempt did nothing. An earlier lost attempt still has an unknown outcome.
  if (context.stop.cause)
    return [call.loss ? lostEvent(call, { cause: "shutdown" }) : draft("call.reset", { call: call.id })];
  const ended = await attempt((ctx) => tool.run(parsed.input, ctx), context, timeoutOf(tool, parsed.input));
  if ("value" in ended) return await outcomeEvents(context, parsed.input, "ok", ended.value);
  if ("error" in ended) return retryOrFail(context, parsed.input, ended.error);
  if (call.readOnly && ended.cause === "timeout") return retryOrFail(context, parsed.input, new Error("It timed out."));
  const known = ended.known ? await partialResult(context, parsed.input, ended.known) : undefined;
  return [lostEvent(call, ended, known)];
}

/** The failure count and the retry time are logged, so that any process can make the next attempt. */
async function retryOrFail(context: CallContext, input: unknown, error: unknown): Promise<Draft[]> {
  const { call, tool, ctx, clock } = context;
  const { attempt: failures } = ctx;
  const delay = tool.retry && (await retryDelay(tool.retry, failures, error));
  if (delay === undefined || !context.isWanted())
    return outcomeEvents(context, input, "error", new ThrownResult(error));
  const known = await partialResult(context, input, messageOf(error));
  const reason = `Attempt ${failures} failed.`;
  const busy = delay <= SHORT_WAIT_MS || undefined;
  return [
    draft("wait.opened", { call: call.id, kind: "timer", until: clock.now() + delay, reason, failures, busy }, known),
  ];
}

/** An error as a call's result. */
export class ThrownResult {
  readonly error: unknown;
  readonly message: string;

  constructor(error: unknown, message = messageOf(error)) {
    this.error = error;
    this.message = message;
  }
}

function lostEvent(call: Call, { cause, lingering }: Extract<Attempt, { cause: string }>, known?: Part[]): Draft {
  return draft("call.lost", { call: call.id, cause, lingering }, known);
}

/** Asks the tool's recovery function what a lost attempt did. */
export async function check(context: CallContext): Promise<Draft[]> {
  const { call, tool } = context;
  const { recovery } = tool;
  const parsed = await inputOf(context);
  let result: RecoveryResult = { outcome: "unknown" };
  const input = parsed.error === undefined ? parsed.input : undefined;
  if (typeof recovery === "function" && parsed.error === undefined) {
    const ended = await attempt((ctx) => recovery(input, ctx), context, DEFAULT_TIMEOUT_MS);
    if ("value" in ended) result = (ended.value as RecoveryResult | undefined) ?? result;
    else if ("error" in ended) result.output = `The tool's recovery function failed: ${messageOf(ended.error)}`;
    else if (ended.cause === "shutdown") return [lostEvent(call, ended)];
  }
  if (result.outcome === "done") return outcomeEvents(context, input, "ok", result.output);
  if (result.outcome === "report") return outcomeEvents(context, input, "unknown", result.output);
  // An attempt that ignored its abort signal may still take effect.
  if (result.outcome === "not-done" && !call.loss?.lingering) return [draft("call.reset", { call: call.id })];
  const known = "output" in result ? await partialResult(context, input, result.output) : undefined;
  return [draft("wait.opened", { call: call.id, kind: "unknown-outcome", reason: unknownOutcomeReason(call) }, known)];
}

/** The event for a call's outcome, which guardrails may have yet to see. */
export async function outcomeEvents(
  context: CallContext,
  input: unknown,
  ended: CallStatus,
  value: unknown,
): Promise<Draft[]> {
  const parts = await shapeResult(context, input, value);
  // A workflow has no effect of its own, so one whose result cannot be stored has failed.
  const status = ended === "ok" && context.tool.recovery === "replay" && wasThrown(parts) ? "error" : ended;
  const isScreened = context.guardrails.some(({ afterCall }) => afterCall);
  if (isScreened) await context.withhold(parts);
  const event = isScreened
    ? draft("call.returned", { call: context.call.id, status })
    : finishedEvent(context, status, await afterGuardrails(context, parts, false));
  const stack = status === "error" && value instanceof ThrownResult && stackFramesOf(value.error);
  if (stack) Object.assign(event.data, { stack });
  return [event];
}

/** The screened partial result of a call with an unknown outcome. */
async function partialResult(context: CallContext, input: unknown, value: unknown): Promise<Part[]> {
  return screenResult(context, "unknown", await shapeResult(context, input, value));
}

/** Never throws: the effect has happened, and must be logged even if its result cannot be. */
async function shapeResult(context: CallContext, input: unknown, value: unknown): Promise<Part[]> {
  const { tool, ctx, authorities, redactors = [], cap } = context;
  try {
    const given = await resultParts(context, value);
    let parts = given;
    if (parts.some(({ type }) => type === "file")) parts = await (await import("../files/text.ts")).withText(parts);
    for (const extension of redactors) parts = extension.redactStep?.(parts) ?? parts;
    for (const { extensions } of authorities) {
      for (const extension of extensions)
        if (extension.shape) parts = await extension.shape(parts, { tool, input, cap }, ctx);
    }
    // What an extension removed from a result must not stay in the log in another form.
    const isRewritten = parts !== given && given.some(isRawCopy) && textOf(parts) !== textOf(given);
    return parts.filter((part) => !(isRewritten && isRawCopy(part) && given.includes(part))).map(storable);
  } catch (error) {
    const message = text(`The call ran, but its result was lost. ${messageOf(error)}`);
    if (!isForCode(context.call)) return [message];
    await loadCodec();
    return [message, ...encodeThrown({ code: "invalid-value" })];
  }
}

const isForCode = (call: Call) => (call.parent !== undefined && call.kind !== "undo") || call.ordered;

async function resultParts({ call, tool, guardrails }: CallContext, value: unknown): Promise<Part[]> {
  if (value instanceof ThrownResult) {
    // Guardrails check only an error's message, so its fields are dropped when there are any.
    const hasFields = call.parent && !guardrails.some(({ afterCall }) => afterCall);
    return [text(value.message), ...(hasFields ? encodeThrown(value.error) : [])];
  }
  if (!isForCode(call)) return viewParts(value);
  // A tool's result may be meant for a model, to which an object's fields are enough.
  return encodeLazily(value, call.kind === "step" || tool.recovery === "replay" ? "refuse" : "json");
}

const storable = (part: Part) =>
  part.type === "text" && part.text.length > MAX_STORED ? text(cut(part.text, MAX_STORED)) : part;

function finishedEvent({ call, cap }: CallContext, status: CallStatus, parts: Part[]): Draft {
  const text = cap === undefined ? undefined : fullTextOf(parts);
  const images = text === undefined ? "" : parts.map((part) => ("data" in part ? part.data : "")).join("");
  const hash = text === undefined ? undefined : fingerprint(text + images);
  const data = { call: call.id, status, hash, cap: cap && text && text.length > cap ? cap : undefined };
  return draft("call.finished", data, parts);
}

/** Runs the guardrails on a result. They can withhold it, but the call has already taken effect. */
export async function inspect(context: CallContext, returned: Part[]): Promise<Draft[]> {
  const { status = "ok" } = context.call;
  return [finishedEvent(context, status, await screenResult(context, status, returned))];
}

async function screenResult(context: CallContext, status: CallStatus, parts: Part[]): Promise<Part[]> {
  const { tool, ctx, guardrails } = context;
  const input = copyOf(context.content);
  const original = fullTextOf(parts);
  const screen = (text: string) =>
    runGuardrails(guardrails, text, (guardrail, output) =>
      guardrail.afterCall?.({ tool: tool.name, input, output, status }, ctx),
    );
  const { value, blocked, notes } = await screen(original);
  for (const note of notes) ctx.note(note);
  if (!blocked && value === original) {
    // This part goes to the web page and not to the model, so it is screened too. If it is dropped, the page gets the
    // model's version.
    const forPage = parts.find(isPageOutput);
    const text = forPage && JSON.stringify(Object(forPage).value);
    const verdict = text ? await screen(text) : undefined;
    const isKept = !verdict?.blocked && verdict?.value === text;
    return afterGuardrails(context, isKept ? parts : parts.filter((part) => part !== forPage), false);
  }
  const left = blocked ? `The call ran, and its result is withheld. ${blocked}` : String(value);
  return afterGuardrails(context, [text(left)], true);
}

/** Never throws, for the same reason as `shapeResult`. */
async function afterGuardrails(
  { tool, ctx, authorities, cap }: CallContext,
  result: Part[],
  changed: boolean,
): Promise<Part[]> {
  let parts = result;
  for (const { extensions } of authorities) {
    for (const extension of extensions) {
      try {
        if (extension.afterGuardrails) parts = await extension.afterGuardrails(parts, { tool, cap, changed }, ctx);
      } catch (error) {
        ctx.notice(messageOf(error));
      }
    }
  }
  return parts.map(storable);
}
