import { cut } from "../context/render.ts";
import { dataOf, fullTextOf, isPageOutput, json, type Part, text, textOf } from "../core/content.ts";
import { milliseconds } from "../core/duration.ts";
import { codeOf, framesOf, messageOf } from "../core/errors.ts";
import { type CallStatus, type Draft, draft, type Recovery } from "../core/events.ts";
import { whyUnknown } from "../core/recovery.ts";
import type { Call } from "../core/state.ts";
import { ALLOW } from "../policy/rules.ts";
import { approvalNeeded } from "./approval.ts";
import { type Attempt, attempt } from "./attempt.ts";
import type { Clock } from "./clock.ts";
import {
  decodeLazily,
  encodeLazily,
  encodeThrown,
  isExact,
  isMirror,
  loadCodec,
  viewParts,
  wasThrown,
} from "./codec.ts";
import type { ToolContext } from "./context.ts";
import type { Extension, Guardrail } from "./extension.ts";
import { consult } from "./guardrails.ts";
import { readArguments } from "./intake.ts";
import { type Authority, isUngoverned, permissionFor } from "./permission.ts";
import { awaitTurn } from "./rate-limit.ts";
import { backOff, SHORT_WAIT_MS, type SharedLimit } from "./retry.ts";
import { isStandard, type Parsed, parse } from "./schema.ts";
import type { Stop } from "./stop.ts";
import { type Finding, settingFor, type Tool } from "./tool.ts";
import { fingerprint, partsOf } from "./values.ts";

const DEFAULT_TIMEOUT_MS = 300_000;
/** The most characters of a result's text that the log keeps. */
const MAX_STORED = 20_000_000;

/** A call on its way through the gateway. Each stage gives the events that say how it went. */
export interface Passage {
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
  /** For a step, which has no authorities: the extensions that may hide secrets in its result. */
  redactors?: readonly Extension[];
  clock: Clock;
  /** How much of the result the model will be shown. A nested call's is not shown at all. */
  cap?: number;
  /** Waits for a place under the limit, which is kept until the attempt ends. Or says when to ask again, if at all. */
  admit(limit: SharedLimit): Promise<true | { notBefore: number } | undefined>;
  /** Whether anyone still waits for the call's result. */
  isWanted(): boolean;
  /** Resolves when all that is logged so far is on disk. */
  synced(): Promise<void>;
  /** Stores a result that guardrails have yet to judge, where only `inspect` gets it. */
  withhold(parts: Part[]): Promise<void>;
}

/** Ends a call that never got as far as running. If an earlier attempt did, its outcome stays unknown. */
export function refuse(call: Call, status: CallStatus, words: string): Draft[] {
  const data = { call: call.id, status: call.loss ? "unknown" : status, hash: fingerprint(words) } as const;
  return [draft("call.finished", data, [text(words)])];
}

export function unknownTool(call: Call, tools: readonly Tool[]): Draft[] {
  const names = tools.filter(({ hidden }) => !hidden).map(({ name }) => name);
  const remedy = names.length ? `Call one of these: ${names.join(", ")}.` : "Answer without calling one.";
  return refuse(call, "error", `There is no tool named "${call.name}". ${remedy}`);
}

/** The input that the tool gets, or how to mend the call. */
type Reading = { input: unknown; fault?: undefined } | { fault: string };

/** Kept from a review until the attempt that follows it, which may change its input. */
const reviewed = new WeakMap<Call, { content: Part[]; input: unknown }>();

function inputOf({ call, tool, content }: Passage): Reading | Promise<Reading> {
  if (call.cut)
    return { fault: "The output limit cut this call short, so it did not run. Send it again, in smaller pieces." };
  if (!call.parent && !call.ordered && content[0]?.type === "text") {
    const { fault } = readArguments(content[0].text);
    return { fault: `The arguments are not a valid JSON object: ${fault}. Send the call again, with one JSON object.` };
  }
  const known = reviewed.get(call);
  reviewed.delete(call);
  if (known?.content === content) return known;
  return parseInput(tool, content).then(({ value, faults }) => {
    if (faults === undefined) return { input: value };
    return { fault: `The arguments do not fit the schema of ${tool.name}:\n${faults}\nMend them and call again.` };
  });
}

/** A schema that does not take the exact value, such as a `Date`, may take its JSON. */
export async function parseInput({ input: schema }: Tool, content: Part[]): Promise<Parsed> {
  const takesExact = content.some(isExact) && (!schema || isStandard(schema));
  const exact = takesExact ? await parse(schema, await decodeLazily(content)) : undefined;
  if (exact && exact.faults === undefined) return exact;
  const plain = await parse(schema, copyOf(content));
  return plain.faults === undefined ? plain : (exact ?? plain);
}

/** The log's own value is also the prompt's, so other code gets a copy. */
function copyOf(content: Part[]): unknown {
  const value = dataOf(content);
  return typeof value === "object" ? JSON.parse(JSON.stringify(value)) : value;
}

/** Schema, guardrails, permission, approval and rate limit. Unless it is `ahead` of its turn, the call then starts. */
export async function review(passage: Passage, ahead = false): Promise<Draft[]> {
  const { call, tool, ctx, authorities, clock } = passage;
  try {
    const read = await inputOf(passage);
    if (read.fault !== undefined) return refuse(call, "error", read.fault);
    const { input } = read;
    reviewed.set(call, { content: passage.content, input });
    if (!call.reviewed && passage.guardrails.some(({ beforeCall }) => beforeCall)) return await guard(passage);

    const permission = isUngoverned(tool, authorities) ? ALLOW : await permissionFor(tool, input, ctx, authorities);
    if (permission.verdict === "deny") return refuse(call, "denied", permission.reason);
    const asking = permission.verdict === "ask" && (await approvalNeeded(passage, input, permission));
    if (asking) return [asking];
    if (ahead) return [draft("call.reviewed", { call: call.id })];

    if (tool.rateLimit) await awaitTurn(tool, clock, ctx.signal);
    const admission = !tool.limit || (await passage.admit(tool.limit));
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
    return refuse(call, "error", messageOf(error));
  }
}

async function guard({ call, tool, content, ctx, guardrails, synced }: Passage): Promise<Draft[]> {
  await synced();
  const ruling = await consult(guardrails, copyOf(content), (guardrail, input) =>
    guardrail.beforeCall?.({ tool: tool.name, input }, ctx),
  );
  for (const note of ruling.notes) ctx.note(note);
  if (ruling.blocked) return refuse(call, "denied", ruling.blocked);
  const rewritten = ruling.rewritten ? [json(dataOf(partsOf(ruling.value)))] : undefined;
  return [draft("call.reviewed", { call: call.id }, rewritten)];
}

function recoveryOf({ recovery }: Tool, call: Call): Recovery {
  return typeof recovery === "function" ? "check" : (recovery ?? (call.readOnly ? "retry" : "ask"));
}

const timeoutOf = (tool: Tool, input: unknown) => milliseconds(settingFor(tool.timeout, input) ?? DEFAULT_TIMEOUT_MS);

/** The input of a call that has passed its review. */
export async function reviewedInput(passage: Passage): Promise<unknown> {
  const read = await inputOf(passage);
  if (read.fault !== undefined) throw new Error(read.fault);
  return read.input;
}

/** Runs a call whose start is on disk. */
export async function execute(passage: Passage): Promise<Draft[]> {
  const { call, tool } = passage;
  const read = await inputOf(passage);
  if (read.fault !== undefined) return refuse(call, "error", read.fault);
  // Stopped between its commit and its start, this attempt did nothing. Of an earlier one, that is still not known.
  if (passage.stop.cause)
    return [call.loss ? lost(call, { cause: "shutdown" }) : draft("call.reset", { call: call.id })];
  const ended = await attempt((ctx) => tool.run(read.input, ctx), passage, timeoutOf(tool, read.input));
  if ("value" in ended) return await outcome(passage, read.input, "ok", ended.value);
  if ("error" in ended) return retryOrFail(passage, read.input, ended.error);
  if (call.readOnly && ended.cause === "timeout") return retryOrFail(passage, read.input, new Error("It timed out."));
  const known = ended.known ? await partialResult(passage, read.input, ended.known) : undefined;
  return [lost(call, ended, known)];
}

/** The count and the time of the next attempt go into the log, so that neither needs this process. */
async function retryOrFail(passage: Passage, input: unknown, error: unknown): Promise<Draft[]> {
  const { call, tool, ctx, clock } = passage;
  const { attempt: failures } = ctx;
  const delay = tool.retry && (await backOff(tool.retry, failures, error));
  if (delay === undefined || !passage.isWanted()) return outcome(passage, input, "error", new Thrown(error));
  const known = await partialResult(passage, input, messageOf(error));
  const reason = `Attempt ${failures} failed.`;
  const busy = delay <= SHORT_WAIT_MS || undefined;
  return [
    draft("wait.opened", { call: call.id, kind: "timer", until: clock.now() + delay, reason, failures, busy }, known),
  ];
}

/** An error as a call's result. */
export class Thrown {
  readonly error: unknown;
  readonly message: string;

  constructor(error: unknown, message = messageOf(error)) {
    this.error = error;
    this.message = message;
  }
}

function lost(call: Call, { cause, lingering }: Extract<Attempt, { cause: string }>, known?: Part[]): Draft {
  return draft("call.lost", { call: call.id, cause, lingering }, known);
}

/** Asks the tool's recovery function what a lost attempt did. */
export async function check(passage: Passage): Promise<Draft[]> {
  const { call, tool } = passage;
  const { recovery } = tool;
  const read = await inputOf(passage);
  let finding: Finding = { outcome: "unknown" };
  const input = read.fault === undefined ? read.input : undefined;
  if (typeof recovery === "function" && read.fault === undefined) {
    const ended = await attempt((ctx) => recovery(input, ctx), passage, DEFAULT_TIMEOUT_MS);
    if ("value" in ended) finding = (ended.value as Finding | undefined) ?? finding;
    else if ("error" in ended) finding.output = `The tool's recovery function failed: ${messageOf(ended.error)}`;
    else if (ended.cause === "shutdown") return [lost(call, ended)];
  }
  if (finding.outcome === "done") return outcome(passage, input, "ok", finding.output);
  if (finding.outcome === "report") return outcome(passage, input, "unknown", finding.output);
  // An attempt that ignored its signal may do what it has not done yet.
  if (finding.outcome === "not-done" && !call.loss?.lingering) return [draft("call.reset", { call: call.id })];
  const known = "output" in finding ? await partialResult(passage, input, finding.output) : undefined;
  return [draft("wait.opened", { call: call.id, kind: "unknown-outcome", reason: whyUnknown(call) }, known)];
}

/** The event for a call's outcome, which guardrails may have yet to see. */
export async function outcome(passage: Passage, input: unknown, ended: CallStatus, value: unknown): Promise<Draft[]> {
  const parts = await shaped(passage, input, value);
  // A workflow has no effect of its own, so one whose result cannot be kept has failed.
  const status = ended === "ok" && passage.tool.recovery === "replay" && wasThrown(parts) ? "error" : ended;
  const isJudged = passage.guardrails.some(({ afterCall }) => afterCall);
  if (isJudged) await passage.withhold(parts);
  const event = isJudged
    ? draft("call.returned", { call: passage.call.id, status })
    : finished(passage, status, await released(passage, parts, false));
  const stack = status === "error" && value instanceof Thrown && framesOf(value.error);
  if (stack) Object.assign(event.data, { stack });
  return [event];
}

/** What is known of a call whose outcome is not, as the guardrails leave it. */
async function partialResult(passage: Passage, input: unknown, value: unknown): Promise<Part[]> {
  return judged(passage, "unknown", await shaped(passage, input, value));
}

/** Never throws: the effect has happened, and that must be logged whatever became of its result. */
async function shaped(passage: Passage, input: unknown, value: unknown): Promise<Part[]> {
  const { tool, ctx, authorities, redactors = [], cap } = passage;
  try {
    const given = await resultParts(passage, value);
    let parts = given;
    if (parts.some(({ type }) => type === "file")) parts = await (await import("../files/text.ts")).withText(parts);
    for (const extension of redactors) parts = extension.redactStep?.(parts) ?? parts;
    for (const { extensions } of authorities) {
      for (const extension of extensions)
        if (extension.shape) parts = await extension.shape(parts, { tool, input, cap }, ctx);
    }
    // What an extension took out of a result must not stay in the log in another form.
    const isRewritten = parts !== given && given.some(isMirror) && textOf(parts) !== textOf(given);
    return parts.filter((part) => !(isRewritten && isMirror(part) && given.includes(part))).map(storable);
  } catch (error) {
    const words = text(`The call ran, but its result was lost. ${messageOf(error)}`);
    if (!isForCode(passage.call)) return [words];
    await loadCodec();
    return [words, ...encodeThrown({ code: "invalid-value" })];
  }
}

const isForCode = (call: Call) => (call.parent !== undefined && call.kind !== "undo") || call.ordered;

async function resultParts({ call, tool, guardrails }: Passage, value: unknown): Promise<Part[]> {
  if (value instanceof Thrown) {
    // Guardrails judge an error's message, and would not see its fields.
    const hasFields = call.parent && !guardrails.some(({ afterCall }) => afterCall);
    return [text(value.message), ...(hasFields ? encodeThrown(value.error) : [])];
  }
  if (!isForCode(call)) return viewParts(value);
  // A tool's result may be meant for a model, to which an object's fields are enough.
  return encodeLazily(value, call.kind === "step" || tool.recovery === "replay" ? "refuse" : "json");
}

const storable = (part: Part) =>
  part.type === "text" && part.text.length > MAX_STORED ? text(cut(part.text, MAX_STORED)) : part;

function finished({ call, cap }: Passage, status: CallStatus, parts: Part[]): Draft {
  const words = cap === undefined ? undefined : fullTextOf(parts);
  const images = words === undefined ? "" : parts.map((part) => ("data" in part ? part.data : "")).join("");
  const hash = words === undefined ? undefined : fingerprint(words + images);
  const data = { call: call.id, status, hash, cap: cap && words && words.length > cap ? cap : undefined };
  return draft("call.finished", data, parts);
}

/** Shows an outcome to the guardrails. They can keep it from everyone, but the effect stands. */
export async function inspect(passage: Passage, returned: Part[]): Promise<Draft[]> {
  const { status = "ok" } = passage.call;
  return [finished(passage, status, await judged(passage, status, returned))];
}

async function judged(passage: Passage, status: CallStatus, parts: Part[]): Promise<Part[]> {
  const { tool, ctx, guardrails } = passage;
  const input = copyOf(passage.content);
  const original = fullTextOf(parts);
  const judge = (words: string) =>
    consult(guardrails, words, (guardrail, output) =>
      guardrail.afterCall?.({ tool: tool.name, input, output, status }, ctx),
    );
  const { value, blocked, notes } = await judge(original);
  for (const note of notes) ctx.note(note);
  if (!blocked && value === original) {
    // A page is shown this part, which the model is not. Without it, the page gets what the model does.
    const forPage = parts.find(isPageOutput);
    const words = forPage && JSON.stringify(Object(forPage).value);
    const ruling = words ? await judge(words) : undefined;
    const isKept = !ruling?.blocked && ruling?.value === words;
    return released(passage, isKept ? parts : parts.filter((part) => part !== forPage), false);
  }
  const left = blocked ? `The call ran, and its result is withheld. ${blocked}` : String(value);
  return released(passage, [text(left)], true);
}

/** Never throws, for the same reason as `shaped`. */
async function released({ tool, ctx, authorities, cap }: Passage, result: Part[], changed: boolean): Promise<Part[]> {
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
