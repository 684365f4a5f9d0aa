import { parse } from "unbash";
import { shellQuote } from "../core/shell-quote.ts";

interface Span {
  pos: number;
  end: number;
}

/** The outermost `$(...)`, `<(...)` and `>(...)` that hold a here-document. */
function substitutionsIn(node: unknown): Span[] {
  if (typeof node !== "object" || node === null) return [];
  const { type, text, pos, end } = node as Span & { type?: string; text: string };
  if (type === "CommandExpansion" || type === "ProcessSubstitution") {
    return text.endsWith(")") && JSON.stringify(node).includes('{"type":"HereDoc"') ? [{ pos, end }] : [];
  }
  return Object.values(node).flatMap(substitutionsIn);
}

/**
 * Gives a command that means the same, and that macOS's bash 3.2 reads rightly. That one finds the end of `$(...)` by
 * counting quotes and brackets, even inside a here-document, so an apostrophe in a commit message is a syntax error and
 * a bracket turns the rest of the message into commands. So each such body moves to a variable, and `eval` runs it.
 */
export function forOldBash(command: string): string {
  // The parser's fields are lazy, and only its JSON has them all.
  const script = JSON.parse(JSON.stringify(parse(command)));
  if (script.errors?.length) return command;
  let variables = "";
  let rewritten = command;
  for (const { pos, end } of substitutionsIn(script).sort((a, b) => b.pos - a.pos)) {
    variables += `_perdure_${pos}=${shellQuote(forOldBash(command.slice(pos + 2, end - 1)))}; `;
    rewritten = `${rewritten.slice(0, pos + 2)}eval "$_perdure_${pos}"${rewritten.slice(end - 1)}`;
  }
  return variables + rewritten;
}
