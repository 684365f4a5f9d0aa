import type { Command } from "commander";
import { PerdureError } from "../../core/errors.ts";
import { jsonValue, type LaunchFlags } from "../flags.ts";
import { answerAndResume, resumingCommand } from "../resume.ts";

export default (command: Command) =>
  resumingCommand(command, "Answer a question")
    .usage("[options] <session> [id] <text>")
    .argument("[id]", "which question, if more than one is open")
    .argument("[text]", "the answer")
    .option("--value <json>", "a JSON answer, as for a form", (json) => ({ json: jsonValue(json) }))
    .action((name: string, first: string | undefined, second: string | undefined, flags: Flags) => {
      const [id, text] = second === undefined && !flags.value ? [undefined, first] : [first, second];
      if ((text === undefined) === !flags.value) {
        throw new PerdureError("invalid-usage", "Give the answer either as text in quotes, or with --value.");
      }
      return answerAndResume(name, flags, (session) => session.answer(id, text ?? flags.value?.json));
    });

type Flags = LaunchFlags & { value?: { json: unknown } };
