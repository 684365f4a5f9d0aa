import { messageOf } from "../core/errors.ts";
import type { Guardrail, Verdict } from "./extension.ts";

export interface Ruling<T> {
  value: T;
  rewritten: boolean;
  blocked?: string;
  notes: string[];
}

/** Shows a value to each guardrail in turn, as the last one left it, until one blocks it. */
export async function consult<T>(
  guardrails: readonly Guardrail[],
  value: T,
  ask: (guardrail: Guardrail, value: T) => unknown,
): Promise<Ruling<T>> {
  const ruling: Ruling<T> = { value, rewritten: false, notes: [] };
  for (const guardrail of guardrails) {
    const name = guardrail.name ? `The guardrail "${guardrail.name}"` : "A guardrail";
    try {
      const verdict = ((await ask(guardrail, ruling.value)) ?? {}) as Verdict<T>;
      if (verdict.note) ruling.notes.push(verdict.note);
      if (verdict.block !== undefined) return { ...ruling, blocked: `${name} blocked it: ${verdict.block}` };
      if (verdict.rewrite !== undefined) Object.assign(ruling, { value: verdict.rewrite, rewritten: true });
    } catch (error) {
      return { ...ruling, blocked: `${name} failed, which blocks it: ${messageOf(error)}` };
    }
  }
  return ruling;
}
