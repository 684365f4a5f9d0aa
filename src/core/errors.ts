import { recogniseCopies } from "./copies.ts";

/** What went wrong, as plain data. The code is stable, and the message names the cause and the remedy. */
export interface Problem {
  code: string;
  message: string;
}

/** An error that is meant for people: show its message, never its stack. */
export class PerdureError extends Error implements Problem {
  override readonly name: string = "PerdureError";
  readonly code: string;

  constructor(code: string, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}
recogniseCopies(PerdureError, "PerdureError");

/** The code of whatever was thrown, if it has one of ours. */
export const codeOf = (error: unknown, otherwise = "") => (error instanceof PerdureError ? error.code : otherwise);

/** The words of whatever was thrown. */
export function messageOf(error: unknown): string {
  if (error instanceof Error) return error.message || error.name;
  if (typeof error !== "object" || error === null) return String(error);
  if ("message" in error) return String(error.message);
  try {
    return JSON.stringify(error);
  } catch {
    return "Something was thrown that has no message and cannot be shown.";
  }
}

/** Where an error was thrown, less its message, which may hold what guardrails would withhold. */
export function framesOf(error: unknown): string | undefined {
  if (!(error instanceof Error) || error instanceof PerdureError || typeof error.stack !== "string") return undefined;
  const lines = error.stack.replace(error.message, "").split("\n");
  const frames = lines.filter((line) => /^ {4}at /.test(line) && !/\bnode:/.test(line)).map((line) => line.trim());
  return frames.join("\n").slice(0, 4000) || undefined;
}
