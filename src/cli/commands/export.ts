import { type Command, Option } from "commander";
import { codeOf, PerdureError } from "../../core/errors.ts";
import type { Runtime, Session } from "../../index.ts";
import { trajectoryOf } from "../../transcript/atif.ts";
import type { StoreFlags } from "../flags.ts";
import { outputClosed, print, printJson } from "../output.ts";
import { lastSeqOf, sessionCommand, withSession } from "../sessions.ts";

declare const VERSION: string;

const FORMATS = ["jsonl", "atif"] as const;

export default (command: Command) =>
  sessionCommand(command, "Print a whole session, to import it elsewhere or as an ATIF trajectory")
    .addOption(new Option("--format <name>", "only jsonl can be imported").choices(FORMATS).default("jsonl"))
    .action((name: string, flags: StoreFlags & { format: (typeof FORMATS)[number] }) =>
      withSession(name, flags, (session, runtime) =>
        flags.format === "atif" ? printTrajectory(name, runtime, flags) : printLines(session),
      ),
    );

async function printLines(session: Session): Promise<void> {
  for await (const line of session.export()) {
    if (outputClosed.aborted) return;
    await print(line);
  }
}

async function printTrajectory(root: string, runtime: Runtime, { tenant }: StoreFlags): Promise<void> {
  const events = async (name: string) => {
    const session = runtime.attach(name, { tenant });
    try {
      await lastSeqOf(session);
    } catch (error) {
      if (name !== root && codeOf(error) === "no-session") return undefined;
      throw error;
    }
    return session.events();
  };
  const trajectory = await trajectoryOf(root, { version: VERSION, events });
  if (trajectory) return printJson(trajectory);
  throw new PerdureError(
    "empty-session",
    `The session ${root} has no step yet, and a trajectory needs one. Run it first.`,
  );
}
