import { messageOf, PerdureError, type Problem } from "../core/errors.ts";
import { flush, inform, paint, printable, printJson } from "./output.ts";

/** The exit code of each way that a command can end. */
export const EXIT = {
  completed: 0,
  failed: 1,
  usage: 2,
  waiting: 3,
  limit: 4,
  busy: 5,
  /** A deletion kept something, and said what. */
  kept: 6,
  interrupted: 130,
  terminated: 143,
} as const;

export function problemOf(error: unknown): Problem {
  if (error instanceof PerdureError) return { code: error.code, message: error.message };
  const remedy = "Set PERDURE_DEBUG=1 to see where it came from.";
  return { code: "unexpected", message: `${messageOf(error).replace(/\.?$/, ".")} ${remedy}` };
}

export function exitCodeOf({ code }: Problem): number {
  if (code === "session-busy") return EXIT.busy;
  return /^(store-|model-|fenced$|unexpected$)/.test(code) ? EXIT.failed : EXIT.usage;
}

/** Shows what went wrong, and returns its exit code. */
export function reportError(error: unknown, json = false): number {
  const problem = problemOf(error);
  inform(`${paint("red", "error:")} ${printable(problem.message)}`);
  if (process.env.PERDURE_DEBUG) console.error(error);
  if (json) printJson({ type: "error", error: problem });
  return exitCodeOf(problem);
}

/** Exits once output is flushed, even if a user's module left a timer or a socket open. */
export async function exit(code: number): Promise<never> {
  await flush();
  process.exit(code);
}
