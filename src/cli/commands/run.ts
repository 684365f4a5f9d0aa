import { randomBytes } from "node:crypto";
import { type Command, Option } from "commander";
import { launchSession } from "../carry-on.ts";
import { drive, type Work } from "../drive.ts";
import { type LaunchFlags, withLaunchFlags, withPromptFlags, withStoreFlags } from "../flags.ts";
import { goalWork } from "../goal.ts";
import { jsonOrWords, readWords, withImages } from "../prompt.ts";
import { latestSession, withRuntime } from "../sessions.ts";

interface Flags extends LaunchFlags {
  session?: string;
  continue?: boolean;
  image?: string[];
  goal?: boolean;
}

export default (command: Command) =>
  withPromptFlags(withLaunchFlags(withStoreFlags(command)))
    .description("Run one turn, and print its answer")
    .argument("<prompt>", "what to do, or - to read that from standard input")
    .addOption(
      new Option("--goal", "work in fresh windows until every feature's check passes").conflicts([
        "agent",
        "image",
        "outputSchema",
      ]),
    )
    .action(async (prompt: string, flags: Flags) => {
      const words = await readWords(prompt);
      const message = await withImages(words, flags.image);
      await withRuntime(flags, async (runtime, store) => {
        const name =
          flags.session ?? (flags.continue ? await latestSession(runtime, flags.cwd ?? process.cwd()) : nameFor(words));
        const { session, workflow } = await launchSession(runtime, name, flags, { store });
        const turn: Work = (_, watching) =>
          workflow ? session.call(workflow.name, jsonOrWords(words), watching) : session.run(message, watching);
        await drive(runtime, session, flags, (await goalWork(session, words, flags.goal)) ?? turn);
      });
    });

/** The prompt's first words, so that a list of sessions can be read, and chance, so that no two are the same. */
function nameFor(prompt: string): string {
  const words =
    prompt
      .slice(0, 200)
      .toLowerCase()
      .match(/[a-z0-9]{1,12}/g) ?? [];
  return [...words.slice(0, 3), randomBytes(4).toString("hex")].join("-");
}
