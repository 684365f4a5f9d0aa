import { type Command, Option } from "commander";
import { ATTEMPTS, type AttemptsInput, MAX_ATTEMPTS } from "../coding/writers/attempts-input.ts";
import { PerdureError } from "../core/errors.ts";
import { count, modelId, repeatable } from "./flags.ts";

export interface AttemptFlags {
  attempts?: number;
  check?: string;
  attemptModel?: string[];
}

export const withAttemptFlags = (command: Command) =>
  command
    .addOption(
      new Option("--attempts <n>", "try it n times in copies, and apply the smallest change that passes")
        .argParser(count)
        .conflicts(["agent", "goal", "image", "outputSchema"]),
    )
    .option("--check <command>", "a command that an attempt must pass")
    .option("--attempt-model <id>", "a model for the attempts, used in rotation (repeatable)", repeatable(modelId));

/** The call that these flags ask for, if any. */
export function attemptsOf(
  prompt: string,
  { attempts, check, attemptModel: models }: AttemptFlags,
): [string, AttemptsInput] | undefined {
  if (!attempts && !check && !models) return undefined;
  if (!attempts || attempts > MAX_ATTEMPTS) {
    throw new PerdureError("invalid-usage", `Give --attempts a number from 1 to ${MAX_ATTEMPTS}.`);
  }
  return [ATTEMPTS, { prompt, attempts, check, models }];
}
