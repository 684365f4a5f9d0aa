// An eval's results for other programs: JUnit for CI, and trajectories for training.

import { Conversation } from "../../context/conversation.ts";
import { requestBody } from "../../models/index.ts";
import { pastRequest } from "../../runtime/history.ts";
import type { Session } from "../../runtime/session.ts";
import { eventsOf } from "../../transcript/session-api.ts";
import type { EvalReport } from "./evaluate.ts";
import type { Trial } from "./trial.ts";

/** Escapes markup, and replaces the characters that XML cannot hold in any form. */
const escaped = (text: string) =>
  text
    .toWellFormed()
    .replace(/[^\P{Cc}\t\n\r]|[\ufffe\uffff]/gu, "\ufffd")
    .replace(/[<>&"]/g, (character) => `&#${character.charCodeAt(0)};`);

/** Why a trial did not pass. */
export function failureOf({ error, grades }: Trial): string {
  const failed = grades.filter(({ pass }) => !pass);
  return error ?? failed.map(({ by, reason }) => `${by}: ${reason ?? "failed"}`).join("\n");
}

/** The candidate's trials as JUnit XML. The baseline's are left out, since its failures are not caused by the change. */
export function junit({ candidate, trials }: EvalReport): string {
  const own = trials.filter(({ version }) => version === candidate.version);
  const repeated = own.some(({ repeat }) => repeat > 1);
  const cases = own.map((trial) => {
    const name = escaped(repeated ? `${trial.case} #${trial.repeat}` : trial.case);
    const tag = trial.outcome === "error" ? "error" : "failure";
    const failure = escaped(failureOf(trial));
    const body = trial.outcome === "passed" ? "" : `<${tag} message="${failure.split("\n")[0]}">${failure}</${tag}>`;
    const output = `<system-out>session ${trial.session}, graded by: ${trial.grades.map(({ by }) => by).join(", ")}</system-out>`;
    return `    <testcase classname="eval" name="${name}" time="${trial.seconds}">${body}${output}</testcase>`;
  });
  const counts = `tests="${own.length}" failures="${candidate.failed}" errors="${candidate.errors}"`;
  return [
    '<?xml version="1.0" encoding="UTF-8"?>',
    `<testsuites ${counts}>`,
    `  <testsuite name="${escaped(candidate.version)}" ${counts}>`,
    ...cases,
    "  </testsuite>",
    "</testsuites>\n",
  ].join("\n");
}

/** A conversation in the form of Chat Completions, which tools for fine-tuning read. */
export interface Trajectory {
  session: string;
  /** From 1. A new part begins wherever the context was cleared, compacted or rewound, or the prefix broke. */
  part: number;
  model: string;
  messages: unknown[];
  tools?: unknown[];
}

/** What a session's model saw and answered. In each part, every reply follows just what the model had then been given. */
export async function trajectories(session: Session<unknown, never>): Promise<Trajectory[]> {
  const events = await eventsOf(session);
  const parts: Trajectory[] = [];
  let requests = 0;
  let purpose = "";
  let last: number | undefined;
  const finish = async (end: number) => {
    if (!last) return;
    const { model, prompt } = pastRequest(events, last);
    const { messages } = Conversation.of(events.slice(0, end));
    const whole = messages.slice(0, messages.findLastIndex(({ role }) => role === "assistant") + 1);
    const body = JSON.parse(
      await requestBody("compatible/trajectory", { ...prompt, messages: whole, allowed: undefined }),
    );
    parts.push({ session: session.name, part: parts.length + 1, model, messages: body.messages, tools: body.tools });
    last = undefined;
  };
  for (const { seq, type, data } of events) {
    if (type === "model.requested") [purpose, requests] = [data.purpose, requests + 1];
    if (type === "model.replied" && purpose === "step") last = requests;
    if (type === "context.replaced" || (type === "config.changed" && data.broke)) await finish(seq - 1);
  }
  await finish(events.length);
  return parts;
}
