import { randomBytes } from "node:crypto";
import { type Command, Option } from "commander";
import { PerdureError } from "../../core/errors.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { launchSession } from "../carry-on.ts";
import { drive, type Work } from "../drive.ts";
import { type LaunchFlags, withLaunchFlags, withPromptFlags, withStoreFlags } from "../flags.ts";
import { goalWork } from "../goal.ts";
import { readWords, withImages, workflowInput } from "../prompt.ts";
import { withRuntime } from "../sessions.ts";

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
        const name = flags.session ?? (flags.continue ? await latest(runtime, flags) : nameFor(words));
        const { session, workflow } = await launchSession(runtime, name, flags, { store });
        const turn: Work = (_, watching) =>
          workflow ? session.call(workflow.name, workflowInput(words), watching) : session.run(message, watching);
        await drive(runtime, session, flags, (await goalWork(session, words, flags.goal)) ?? turn);
      });
    });

async function latest(runtime: Runtime, { cwd: workspace = process.cwd() }: Flags): Promise<string> {
  const [status] = await runtime.list({ workspace, archived: false, limit: 1 });
  if (status) return status.session;
  throw new PerdureError("no-session", `No session has run in ${workspace}. Leave out --continue to start one.`);
}

/** The prompt's first words, so that a list of sessions can be read, and chance, so that no two are the same. */
function nameFor(prompt: string): string {
  const words =
    prompt
      .slice(0, 200)
      .toLowerCase()
      .match(/[a-z0-9]{1,12}/g) ?? [];
  return [...words.slice(0, 3), randomBytes(4).toString("hex")].join("-");
}
