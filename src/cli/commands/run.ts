import { type Command, Option } from "commander";
import type { Launch } from "../../host/launch.ts";
import { type AttemptFlags, attemptsOf, withAttemptFlags } from "../attempts.ts";
import { drive, inThisProcess, type Work } from "../drive.ts";
import { type LaunchFlags, withLaunchFlags, withPromptFlags, withStoreFlags } from "../flags.ts";
import { goalWork } from "../goal.ts";
import { warn } from "../output.ts";
import { jsonOrText, pipedText, readImages, readPrompt } from "../prompt.ts";
import { type ExpandedPrompt, expandPrompt, isIdle, NOT_ATTACHED } from "../prompt-expansion.ts";
import { launchSession } from "../resume.ts";
import { newSessionName } from "../session-name.ts";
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
      new Option("--goal", "work in fresh context windows until every feature's check passes").conflicts([
        "agent",
        "image",
        "outputSchema",
      ]),
    )
    .action(async (prompt: string, flags: Flags) => {
      const given = await readPrompt(prompt);
      const piped = prompt === "-" ? "" : (await pipedText()).trimEnd();
      const images = await readImages(flags.image);
      // Checks the flags before anything is started.
      attemptsOf(given, flags);
      await withHost(flags, async (host) => {
        const workspace = flags.cwd ?? process.cwd();
        const name =
          flags.session ?? (flags.continue ? await latestSession(host, workspace) : newSessionName(workspace));
        const compose = async (launch: Launch): Promise<ExpandedPrompt> => {
          const expanded = await expandPrompt({ given, isTyped: prompt !== "-", piped, images }, launch);
          if (expanded.reads.length && (flags.attempts || flags.goal)) warn(NOT_ATTACHED);
          return expanded;
        };
        if (flags.background) return (await import("../background.ts")).runInBackground(name, flags, compose);
        const { session, workflow, launch } = await launchSession(host, name, flags);
        const { text, message, reads } = await compose(launch);
        const attempts = attemptsOf(text, flags);
        const location = inThisProcess(host);
        if (attempts) return drive(location, session, flags, (_, options) => session.call(...attempts, options));
        const turn: Work = async (_, given) => {
          const options = { ...given, traceparent: process.env.TRACEPARENT };
          if (workflow) return session.call(workflow.name, jsonOrText(text), options);
          for (const read of reads.length > 0 && (await isIdle(host.session(name))) ? reads : []) {
            const result = await session.call("read", read, options);
            if (result.status === "waiting") await session.send(message, { queue: true });
            if (result.status === "waiting" || result.status === "interrupted") return result;
          }
          return session.run(message, options);
        };
        await drive(location, session, flags, (await goalWork(session, text, flags.goal)) ?? turn);
      });
    });
