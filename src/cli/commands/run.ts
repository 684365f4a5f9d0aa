import { type Command, Option } from "commander";
import { launchSession } from "../carry-on.ts";
import { drive, type Work } from "../drive.ts";
import { type LaunchFlags, withLaunchFlags, withPromptFlags, withStoreFlags } from "../flags.ts";
import { goalWork } from "../goal.ts";
import { jsonOrWords, readWords, withImages } from "../prompt.ts";
import { freshName } from "../session-name.ts";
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
        const workspace = flags.cwd ?? process.cwd();
        const name = flags.session ?? (flags.continue ? await latestSession(runtime, workspace) : freshName(workspace));
        const { session, workflow } = await launchSession(runtime, name, flags, { store });
        const turn: Work = (_, watching) =>
          workflow ? session.call(workflow.name, jsonOrWords(words), watching) : session.run(message, watching);
        await drive(runtime, session, flags, (await goalWork(session, words, flags.goal)) ?? turn);
      });
    });
