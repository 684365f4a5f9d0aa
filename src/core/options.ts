import { PerdureError } from "./errors.ts";

/** Every key of an options type. A list with this type stops compiling when an option is added and not listed. */
export type OptionNames<Options> = Record<keyof Options, true>;

/** Other libraries' names for our options. */
const SYNONYMS = new Map(
  Object.entries({
    needsApproval: "approval",
    requireApproval: "approval",
    parameters: "input",
    inputSchema: "input",
    schema: "input",
    execute: "run",
    handler: "run",
    system: "instructions",
    systemPrompt: "instructions",
    outputType: "output",
    outputSchema: "output",
    maxSteps: "limits",
    maxTurns: "limits",
    maxTokens: "maxOutputTokens",
    inputGuardrails: "guardrails",
    outputGuardrails: "guardrails",
    file_path: "path",
  }),
);

/** The known name that was probably meant, if any is close. */
export function closestName(name: string, known: readonly string[]): string | undefined {
  const synonym = SYNONYMS.get(name);
  if (synonym && known.includes(synonym)) return synonym;
  const distance = (other: string) => editDistance(name.slice(0, 100).toLowerCase(), other.toLowerCase());
  const [nearest] = known.toSorted((a, b) => distance(a) - distance(b));
  return nearest !== undefined && distance(nearest) <= nearest.length / 2 ? nearest : undefined;
}

/** The remedy to append to an error about an unknown name. */
export function suggestName(name: string, known: readonly string[]): string {
  const closest = closestName(name, known);
  if (closest) return `Did you mean "${closest}"?`;
  return known.length ? `Use only these: ${known.join(", ")}.` : "Remove it.";
}

/** Rejects unknown options. `subject` begins the message, as in `The tool "refund"`. */
export function checkOptions(given: unknown, names: Record<string, true>, subject: string, code: string): void {
  if (given === undefined) return;
  if (typeof given !== "object" || given === null || Array.isArray(given)) {
    throw new PerdureError(code, `${subject} takes its options as an object, as in { ${Object.keys(names)[0]}: ... }.`);
  }
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined || Object.hasOwn(names, name)) continue;
    throw new PerdureError(
      code,
      `${subject} has the unknown option "${name}". ${suggestName(name, Object.keys(names))}`,
    );
  }
}

export function pickOptions<Options>(given: Partial<NoInfer<Options>>, names: OptionNames<Options>): Partial<Options> {
  return Object.fromEntries(Object.entries(given).filter(([name]) => Object.hasOwn(names, name))) as Partial<Options>;
}

export const STRICT = Symbol.for("perdure.strict-schema");

/**
 * Makes a plain JSON Schema refuse properties that it does not list, in every object that lists some. Unlike
 * `additionalProperties`, the mark adds no tokens to the prompt.
 */
export const strict = (schema: Record<string, unknown>): Record<string, unknown> => ({ ...schema, [STRICT]: true });

function editDistance(from: string, to: string): number {
  let row = Array.from({ length: to.length + 1 }, (_, column) => column);
  for (const [line, letter] of [...from].entries()) {
    const next = [line + 1];
    for (const [column, other] of [...to].entries()) {
      const [diagonal = 0, above = 0] = row.slice(column);
      next.push(Math.min(diagonal + Number(letter !== other), above + 1, (next[column] ?? 0) + 1));
    }
    row = next;
  }
  return row.at(-1) ?? 0;
}
