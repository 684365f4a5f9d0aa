// A server's request for input, put to a person as a durable question.

import type { ElicitRequestFormParams, ElicitRequestParams, ElicitResult } from "@modelcontextprotocol/client";
import { parse } from "../tools/schema.ts";
import type { WorkflowContext } from "../tools/workflow.ts";

type Form = ElicitRequestFormParams["requestedSchema"];

/** Asks until the answer fits the server's form, or the person declines. */
export async function elicit(
  server: string,
  request: ElicitRequestParams,
  ctx: WorkflowContext,
): Promise<ElicitResult> {
  const question = `The MCP server "${server}" asks: ${request.message}`;
  if (request.mode === "url") {
    const answer = await ask(ctx, `${question}\nOpen ${request.url} and answer "done", or answer "decline".`);
    return { action: refusalIn(answer) ?? (/^no?$/i.test(String(answer).trim()) ? "decline" : "accept") };
  }
  const form = request.requestedSchema;
  for (let preface = ""; ; ) {
    const answer = await ask(ctx, `${preface}${question}\nFill in the form, or answer "decline".`, form);
    const action = refusalIn(answer);
    if (action) return { action };
    const parsed = await parse(form, filledIn(form, answer));
    if (parsed.issues === undefined) return { action: "accept", content: parsed.value as ElicitResult["content"] };
    preface = `That answer does not fit the form:\n${parsed.issues}\n`;
  }
}

/** To deny the question is to decline it, which the server is told. */
function ask(ctx: WorkflowContext, question: string, form?: Form): Promise<unknown> {
  return ctx.ask<unknown>(question, { form, check: form && false }).catch((error) => {
    if (error?.code === "denied") return "decline";
    throw error;
  });
}

function refusalIn(answer: unknown): "decline" | "cancel" | undefined {
  const word = typeof answer === "string" && answer.trim().toLowerCase();
  return word === "decline" || word === "cancel" ? word : undefined;
}

/** Text stands for the whole form if it is a JSON object, or else for the form's one field. */
function filledIn({ properties = {}, required = [] }: Form, answer: unknown): unknown {
  const names = Object.keys(properties);
  const [only, other] = names.length === 1 ? names : required;
  const value = typeof answer === "string" ? literalOf(answer) : answer;
  const defaults = Object.entries(properties).flatMap(([name, field]) =>
    field.default === undefined ? [] : [[name, field.default]],
  );
  if (value?.constructor === Object) return { ...Object.fromEntries(defaults), ...value };
  if (!names.length) return value === true ? {} : answer;
  if (only === undefined || other !== undefined) return answer;
  return { ...Object.fromEntries(defaults), [only]: properties[only]?.type === "string" ? answer : value };
}

function literalOf(text: string): unknown {
  if (/^(y|yes|n|no)$/i.test(text.trim())) return /y/i.test(text);
  try {
    // A number too large to hold would be sent as null.
    return JSON.parse(text, (_, value) => (typeof value === "number" && !Number.isFinite(value) ? `${value}` : value));
  } catch {
    return text;
  }
}
