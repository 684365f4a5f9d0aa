import { type Command, Option } from "commander";
import { type AttemptFlags, attemptsOf, withAttemptFlags } from "../attempts.ts";
import { launchSession } from "../carry-on.ts";
import { drive, here, type Work } from "../drive.ts";
import { type LaunchFlags, withLaunchFlags, withPromptFlags, withStoreFlags } from "../flags.ts";
import { goalWork } from "../goal.ts";
import { jsonOrWords, readWords, withImages } from "../prompt.ts";
import { freshName } from "../session-name.ts";
import { latestSession, withHost } from "../sessions.ts";

interface Flags extends LaunchFlags, AttemptFlags {
  session?: string;
  continue?: boolean;
  image?: string[];
  goal?: boolean;
  background?: boolean;
}

export default (command: Command) =>
  withAttemptFlags(withPromptFlags(withLaunchFlags(withStoreFlags(command))))
    .description("Run one turn, and print its answer")
    .argument("<prompt>", "what to do, or - to read that from standard input")
    .option("-b, --background", "hand the turn to the daemon, and print the session's name")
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
      const attempts = attemptsOf(words, flags);
      await withHost(flags, async (host) => {
        const workspace = flags.cwd ?? process.cwd();
        const name = flags.session ?? (flags.continue ? await latestSession(host, workspace) : freshName(workspace));
        if (flags.background) return (await import("../background.ts")).runInBackground(name, flags, words, message);
        const { session, workflow } = await launchSession(host, name, flags);
        if (attempts) {
          return drive(here(host.runtime), session, flags, (_, watching) => session.call(...attempts, watching));
        }
        const turn: Work = (_, watching) =>
          workflow ? session.call(workflow.name, jsonOrWords(words), watching) : session.run(message, watching);
        await drive(here(host.runtime), session, flags, (await goalWork(session, words, flags.goal)) ?? turn);
      });
    });
