import { type Duration, milliseconds } from "../../core/duration.ts";
import { PerdureError } from "../../core/errors.ts";
import type { LimitName } from "./protocol.ts";

const MB = 2 ** 20;

/** What one script may use. */
export interface ScriptLimits {
  /** Time spent computing. Waiting for tools, timers and people does not count. */
  time?: Duration;
  /** In bytes, from 16 MB to 1 GB. It also bounds the inputs of the script's calls, taken together. */
  memory?: number;
  /** Calls and sleeps. */
  calls?: number;
  /** Calls that run at once. More wait their turn. */
  concurrency?: number;
}

export type ResolvedLimits = Record<keyof ScriptLimits, number>;

export const refuse = (problem: string) => new PerdureError("invalid-code-mode", `Code mode ${problem}.`);

export function resolveLimits(limits: ScriptLimits = {}): ResolvedLimits {
  const { time = "10s", memory = 128 * MB, calls = 1000, concurrency = 16, ...others } = limits;
  const [unknown] = Object.keys(others);
  if (unknown) throw refuse(`has no limit "${unknown}". Use time, memory, calls or concurrency`);
  if (!(memory >= 16 * MB && memory <= 1024 * MB)) {
    throw refuse(`has the memory limit ${memory}. Give a number of bytes from 16 MB to 1 GB`);
  }
  const resolved = { time: milliseconds(time), memory, calls, concurrency };
  for (const [name, value] of Object.entries(resolved)) {
    if (!(value >= 1)) throw refuse(`has the limit ${name}: ${value}. Give a number of 1 or more`);
  }
  return resolved;
}

/** Tells the model which limit its script reached, and what to do about it. */
export function limitMessage(bound: LimitName, { time, memory, calls }: ResolvedLimits): string {
  const size = `${Math.round(memory / MB)} MB`;
  return {
    time: `The script was stopped after computing for ${time / 1000} seconds. Look for a loop that never ends, or split the work.`,
    memory: `The script ran out of its ${size} of memory. Work on less data at a time.`,
    stack: "The script overflowed its stack. Use a loop in place of recursion.",
    calls: `The script tried to make more than its limit of ${calls} calls. Batch them, or split the work.`,
    input: `The script tried to send more than ${size} to tools. Split the work.`,
  }[bound];
}
