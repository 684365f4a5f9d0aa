// Describes waits as text, for protocols that have no form of their own for them.

import { textOf } from "../core/content.ts";
import type { Answer, Draft, Waiting } from "../core/events.ts";
import { type Ask, describeCall, textField } from "./items.ts";

export const needsPerson = ({ kind }: Pick<Waiting, "kind">) =>
  ["approval", "unknown-outcome", "question"].includes(kind);

/** The ways to settle an unknown outcome. */
export const OUTCOMES = [
  { outcome: "done", label: "It happened", description: "Go on as if it had succeeded." },
  { outcome: "retry", label: "Run it again", description: "It did not happen, or twice does no harm." },
  { outcome: "failed", label: "It failed", description: "Go on without it." },
] as const;

/** The choices of a question that has some. */
export function choicesOf({ input }: Waiting): string[] | undefined {
  const { form } = Object(input);
  const choices: unknown = Array.isArray(form) ? form : form?.choices;
  return Array.isArray(choices) && choices.every((choice) => typeof choice === "string") ? choices : undefined;
}

const schemaOf = (wait: Waiting): object | undefined => (choicesOf(wait) ? undefined : Object(wait.input).form);

/** An approval as a question. With `isWhole`, its input has nothing to add. */
export function titleOf({ tool = "this call", input, rules }: Waiting): { title: string; isWhole?: boolean } {
  const { hosts, outside, path, pattern } = Object(input);
  const ruled = (kind: string) => scopesOf(rules, kind)[0];
  if (tool === "allow_hosts" && Array.isArray(hosts)) {
    return { title: `Let commands reach ${hosts.map(plainHost).join(", ")}?`, isWhole: true };
  }
  if (ruled("read_outside")) return { title: `Let the agent read ${path ?? pattern}?`, isWhole: tool !== "grep" };
  if (tool !== "bash") return { title: `Allow ${tool}?` };
  if (outside) return { title: "Run this command outside the sandbox?" };
  if (ruled("git_push")) return { title: `Push to ${ruled("git_push")}?` };
  return { title: ruled("git_fetch") ? `Fetch from ${ruled("git_fetch")}?` : "Allow bash?" };
}

const plainHost = (host: unknown) => String(host).replace(/:443$/, "");

const scopesOf = (rules: readonly string[] = [], kind: string) =>
  rules.flatMap((rule) => (rule.startsWith(`${kind}(`) ? rule.slice(kind.length + 1, -1) : []));

const GRANTED: Record<string, (scope: string) => string> = {
  network: (host) => `connections to ${plainHost(host)}`,
  registry_token: () => "your token on downloads",
  read_outside: (path) => `reading ${path.replace(/\/\*$/, " and all in it")}`,
  git_push: (url) => `unforced pushes to ${url}`,
  git_fetch: (url) => `fetches from ${url}`,
};

/** What a rule allows, as a phrase if it names no tool. */
export function describeGrant(rule: string): string {
  const [, kind = "", scope = ""] = /^(\w+)\((.*)\)$/s.exec(rule) ?? [];
  return Object.hasOwn(GRANTED, kind) ? (GRANTED[kind]?.(scope) ?? rule) : rule;
}

export function describeWait(wait: Waiting): string {
  const { kind, tool = "A subagent", input, reason, preview } = wait;
  const lines = (...given: (string | undefined)[]) => given.filter(Boolean).join("\n");
  if (kind === "question") {
    const [choices, schema] = [choicesOf(wait), schemaOf(wait)];
    const form = choices ? `One of: ${choices.join(", ")}` : schema && `Answer with JSON: ${JSON.stringify(schema)}`;
    return lines(textField(input, "question"), form);
  }
  const { title, isWhole } = titleOf(wait);
  if (kind === "approval" && isWhole) return lines(title, reason);
  const opening = kind === "approval" ? "This needs approval:" : "This was cut off, and may or may not have happened:";
  return lines(opening, describeCall(tool, input), reason, preview);
}

const ANSWERS: Record<Answer, string> = {
  approve: "Approved",
  deny: "Denied",
  done: "Marked as done",
  retry: "Told to run again",
  failed: "Marked as failed",
};

/** What an answer adds to the ask that it settles. */
export function askAnswered({ data: { answer, by, scope, expired }, content }: Draft<"wait.answered">) {
  const edited = (answer === "approve" && content !== undefined) || undefined;
  return { answer, by, scope, expired, edited, text: (!edited && textOf(content)) || undefined };
}

/** Who answered, and how. */
export function describeAnswer({ kind, answer, scope, by, expired, edited }: Ask): string | undefined {
  if (expired) return "Expired";
  const how = kind === "question" && answer === "done" ? "Answered" : answer && ANSWERS[answer];
  return how && `${how}${edited ? " with changes" : ""}${scope ? " for the session" : ""}${by ? ` by ${by}` : ""}`;
}

/**
 * Converts typed text into a question's answer. Text that does not fit the form is passed on, for the asker to
 * validate.
 */
export function answerOf(wait: Waiting, text: string): unknown {
  try {
    return schemaOf(wait) && text.trimStart().startsWith("{") ? JSON.parse(text) : text;
  } catch {
    return text;
  }
}
