import { messageOf } from "../core/errors.ts";
import { checkOptions, type OptionNames } from "../core/options.ts";
import type { Guardrail, Verdict } from "./extension.ts";

export interface GuardrailOutcome<T> {
  value: T;
  rewritten: boolean;
  blocked?: string;
  notes: string[];
}

const VERDICT: OptionNames<Verdict<unknown>> = { block: true, rewrite: true, note: true };

/** Passes a value through each guardrail in turn, applying rewrites, until one blocks it. */
export async function runGuardrails<T>(
  guardrails: readonly Guardrail[],
  value: T,
  ask: (guardrail: Guardrail, value: T) => unknown,
): Promise<GuardrailOutcome<T>> {
  const screened: GuardrailOutcome<T> = { value, rewritten: false, notes: [] };
  for (const guardrail of guardrails) {
    const name = guardrail.name ? `The guardrail "${guardrail.name}"` : "A guardrail";
    try {
      const verdict = ((await ask(guardrail, screened.value)) ?? {}) as Verdict<T>;
      // A misspelt `block` must not let the value pass.
      if (verdict.constructor === Object) checkOptions(verdict, VERDICT, "Its verdict", "invalid-verdict");
      if (verdict.note) screened.notes.push(verdict.note);
      if (verdict.block !== undefined) return { ...screened, blocked: `${name} blocked it: ${verdict.block}` };
      if (verdict.rewrite !== undefined) Object.assign(screened, { value: verdict.rewrite, rewritten: true });
    } catch (error) {
      return { ...screened, blocked: `${name} failed, which blocks it: ${messageOf(error)}` };
    }
  }
  return screened;
}
