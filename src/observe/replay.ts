// Asks a model the requests of a recorded session again. No session is driven and no tool is ever called, so there is
// no effect to hold back: each prompt is rebuilt from the log, with the recorded results in it.

import { isDeepStrictEqual } from "node:util";
import type { Message, Prompt, Setup } from "../context/prompt.ts";
import { dataOf, type Part, textOf } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import type { Event } from "../core/events.ts";
import { addUsage, NO_USAGE, type Usage } from "../core/usage.ts";
import { model as modelOf } from "../models/index.ts";
import type { Model } from "../models/model.ts";
import { rewrite } from "../models/parts.ts";
import { findHandoffTarget } from "../runtime/agents.ts";
import { setupOf } from "../runtime/configuration.ts";
import { pastRequest } from "../runtime/history.ts";
import { requestWithoutSession } from "../runtime/standalone-request.ts";
import type { Agent } from "../tools/agent.ts";
import { requestCall } from "../tools/arguments.ts";
import type { SessionApi } from "../transcript/session-api.ts";
import { eventsOf } from "../transcript/session-api.ts";
import { timeline } from "../transcript/timeline.ts";

export interface ReplayOptions {
  /** The first step to ask again, from 1. */
  from?: number;
  /** By default the agent's, or else the one that each step had. */
  model?: Model | string;
  /** Gives its instructions, tool definitions and options in place of the recorded ones. */
  agent?: Agent;
  /** Replaces the instructions alone. */
  instructions?: string;
  /** Goes on past the first difference. Each later step is still given the recorded past. */
  all?: boolean;
  signal?: AbortSignal;
  onStep?(step: ReplayedStep): void;
}

/** What a model did at one step. */
export interface StepOutput {
  model: string;
  text: string;
  calls: { name: string; input: unknown }[];
  usage: Usage;
}

export interface ReplayedStep {
  step: number;
  /** The same calls with the same inputs, whatever was said beside them, or else the same answer. */
  same: boolean;
  recorded: StepOutput;
  replayed: StepOutput;
}

export interface ReplayReport {
  session: string;
  steps: ReplayedStep[];
  /** The first step that is not the same. */
  difference?: ReplayedStep;
  /** Of the replay's own requests, which no log records. */
  usage: Usage;
}

/** Reruns a session's steps on another model, prompt or agent, until the two differ. It runs and stores nothing. */
export async function replay(
  session: Pick<SessionApi, "name" | "events">,
  options: ReplayOptions = {},
): Promise<ReplayReport> {
  const { from = 1, all, onStep, signal = new AbortController().signal } = options;
  const events = await eventsOf(session);
  const steps = recordedSteps(events);
  if (!Number.isInteger(from) || from < 1 || from > steps.length) {
    const remedy = steps.length ? `Give a number from 1 to ${steps.length}.` : "Only a model's steps can be replayed.";
    throw new PerdureError("invalid-step", `${session.name} has no step ${from}. ${remedy}`);
  }

  const report: ReplayReport = { session: session.name, steps: [], usage: NO_USAGE };
  for (const { step, request, agent: name, output: recorded } of steps.slice(from - 1)) {
    signal.throwIfAborted();
    const agent = options.agent && (findHandoffTarget(options.agent, name) ?? options.agent);
    const choice = options.model ?? agent?.model ?? options.agent?.model ?? recorded.model;
    const model = typeof choice === "string" ? modelOf(choice) : choice;
    const { prompt, workarounds } = pastRequest(events, request);
    const sameModel = model.id === recorded.model;
    const setup = setupFor(prompt.setup, model, sameModel, { ...options, agent });
    const lastTool = steps[step - 2]?.output.calls.at(-1)?.name;
    const context = { purpose: "step", step: step - 1, lastTool, signal, onDelta() {} };
    const adapted = adaptPrompt(prompt, setup, sameModel);
    const reply = await requestWithoutSession(model, adapted, context, sameModel ? workarounds : undefined);

    // Read as the runtime reads a model's calls, so that the two sides differ only where the models did.
    const calls = reply.calls.map((call) => ({
      name: call.name,
      input: dataOf(requestCall(call, undefined, {}).content),
    }));
    const replayed = { model: model.id, text: textOf(reply.parts), calls, usage: reply.usage };
    const result = { step, same: isSame(recorded, replayed), recorded, replayed };
    report.steps.push(result);
    report.usage = addUsage(report.usage, reply.usage);
    if (!result.same) report.difference ??= result;
    onStep?.(result);
    if (report.difference && !all) break;
  }
  return report;
}

/** The requests that were answered with a step, each with what the model did. */
function recordedSteps(events: Event[]) {
  return timeline(events).flatMap((span) => {
    if (span.kind !== "model" || !span.step || !span.usage || !span.endSeq) return [];
    const { step, request, agent, name: model, usage, endSeq } = span;
    // A reply's calls follow it directly.
    const calls = events
      .slice(endSeq, endSeq + (span.calls ?? 0))
      .flatMap((event) =>
        event.type === "call.requested" ? { name: event.data.name, input: dataOf(event.content) } : [],
      );
    const output: StepOutput = { model, text: textOf(events[endSeq - 1]?.content), calls, usage };
    return { step, request, agent, output };
  });
}

function setupFor(recorded: Setup, model: Model, sameModel: boolean, { agent, instructions }: ReplayOptions): Setup {
  if (!agent && typeof recorded !== "object") {
    throw new PerdureError("no-agent", "The session's instructions and tools were erased. Give an agent to replay on.");
  }
  const options = sameModel ? recorded.options : { ...recorded.options, ...model.options };
  const setup = agent ? setupOf(agent, model) : { ...recorded, options };
  // A provider would run its own tools for real, and those can have effects.
  const { hostedTools: _, ...safe } = setup.options;
  return { ...setup, instructions: instructions ?? setup.instructions, options: safe };
}

/** A provider's opaque items hold only while all before them is unchanged, and reasoning suits only its own model. */
function adaptPrompt(prompt: Prompt, setup: Setup, sameModel: boolean): Prompt {
  if (sameModel && isDeepStrictEqual(setup, prompt.setup)) return prompt;
  const isPortable = ({ type }: Part) => type !== "opaque" && (sameModel || type !== "reasoning");
  const messages = prompt.messages.map((message): Message => {
    if (message.role !== "user") return rewrite(message, { keep: isPortable });
    return sameModel ? message : { ...message, parts: message.parts.filter(isPortable) };
  });
  const wasMasked = (name: string) =>
    prompt.setup.tools?.some((tool) => tool.name === name) && !prompt.allowed?.includes(name);
  const allowed = prompt.allowed && setup.tools.map(({ name }) => name).filter((name) => !wasMasked(name));
  return { ...prompt, setup, messages, allowed };
}

function isSame(one: StepOutput, other: StepOutput): boolean {
  return isDeepStrictEqual(one.calls, other.calls) && (one.calls.length > 0 || one.text.trim() === other.text.trim());
}
