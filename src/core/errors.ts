import { shareInstanceOf } from "./package-copies.ts";

/** An error as plain data. The code is stable, and the message names the cause and the remedy. */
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
shareInstanceOf(PerdureError, "PerdureError");

/** The code of a `PerdureError`, or the fallback for anything else. */
export const codeOf = (error: unknown, fallback = "") => (error instanceof PerdureError ? error.code : fallback);

/** Any thrown value as plain data. */
export const toProblem = (error: unknown): Problem => ({
  code: codeOf(error, "unexpected"),
  message: messageOf(error),
});

/** The message of any thrown value. */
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

/** An error's stack frames. The message is removed, since it may hold text that guardrails would withhold. */
export function stackFramesOf(error: unknown): string | undefined {
  if (!(error instanceof Error) || error instanceof PerdureError || typeof error.stack !== "string") return undefined;
  const lines = error.stack.replace(error.message, "").split("\n");
  const frames = lines.filter((line) => /^ {4}at /.test(line) && !/\bnode:/.test(line)).map((line) => line.trim());
  return frames.join("\n").slice(0, 4000) || undefined;
}
