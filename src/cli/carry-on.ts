import { existsSync } from "node:fs";
import type { Command } from "commander";
import { PerdureError } from "../core/errors.ts";
import { type Host, LAUNCH, type Launch, launchStored, relaunch } from "../host/launch.ts";
import { storedSession, versionFault } from "../host/stored-session.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Session } from "../runtime/session.ts";
import { SAVED } from "../workspace/records.ts";
import { commandsFor } from "./advice.ts";
import { drive, resume, type Work } from "./drive.ts";
import { problemOf } from "./exit.ts";
import { type LaunchFlags, withLaunchFlags } from "./flags.ts";
import { inform, paint, printable, printJson, warn } from "./output.ts";
import { sessionCommand, withSession } from "./sessions.ts";

/** Gives a session, new or old, its agent. The process moves to its workspace, where a user's module expects to be. */
export async function buildSession(runtime: Runtime, name: string, flags: LaunchFlags, host: Host) {
  const stored = await storedSession(runtime.store, runtime.attach(name).name);
  const launch = relaunch(stored && { ...stored, session: stored.name, launch: stored.recall<Launch>(LAUNCH) }, flags);
  const isGone = launch.cwd && !existsSync(launch.cwd);
  if (isGone && !stored?.recall(SAVED)) {
    throw new PerdureError("invalid-workspace", `The workspace ${launch.cwd} is gone. Give its new place with --cwd.`);
  }
  if (flags.worktree) {
    const { worktreeFor } = await import("../workspace/worktree.ts");
    launch.cwd = (await worktreeFor(launch.cwd ?? ".", runtime.attach(name).name)).workspace;
  }
  if (launch.cwd && !isGone) process.chdir(launch.cwd);
  const launched = await launchStored(stored, launch, host);
  const fault = stored && !flags.agent && (await versionFault(stored, launched.agent));
  if (fault) throw fault;
  return { ...launched, session: runtime.session(launched.agent, name, launched.options) };
}

/** Builds a session, and says what it will run with. */
export async function launchSession(runtime: Runtime, name: string, flags: LaunchFlags, host: Host) {
  const { session, workflow, options, model, reason, warnings } = await buildSession(runtime, name, flags, host);
  const launch = options.records[LAUNCH];
  const facts = [name, model, launch.sandbox && !launch.agent && `sandbox ${launch.sandbox}`, options.workspace];
  inform(paint("dim", printable(facts.filter(Boolean).join(" · "))));
  if (reason) inform(`Using ${model}, since ${reason}. Choose another with --model, or in the settings.`);
  for (const warning of warnings) warn(warning);
  return { session, workflow, options };
}

/** Runs a session that exists, with the agent that it remembers. */
export function carryOn(name: string, flags: LaunchFlags, work: Work): Promise<void> {
  return withSession(name, flags, async (attached, runtime, store) => {
    await attached.status();
    const { session } = await launchSession(runtime, name, flags, { store });
    await drive(runtime, session, flags, work);
  });
}

/** Starts the definition of a command that may carry a session on, and so takes the flags of `run` without listing them. */
export function carryOnCommand(command: Command, description: string): Command {
  return withLaunchFlags(sessionCommand(command, description), { hidden: true });
}

/** Records an answer, and then carries on, unless another process holds the session and will do that. */
export function answerAndCarryOn(name: string, flags: LaunchFlags, answer: (session: Session) => Promise<boolean>) {
  return withSession(name, flags, async (attached, runtime, store) => {
    if (!(await answer(attached))) warn("It had been answered already, and the first answer stands.");
    try {
      if ((await attached.status()).state !== "running") {
        return await drive(runtime, (await launchSession(runtime, name, flags, { store })).session, flags, resume);
      }
    } catch (error) {
      const { code, message } = problemOf(error);
      const advice = `Your answer is recorded. To carry on, run: ${commandsFor(name, flags)("resume")}`;
      if (code !== "session-busy") throw new PerdureError(code, `${message}\n${advice}`, { cause: error });
    }
    inform("Recorded. The process that is running the session will take it from here.");
    if (!flags.json) return;
    await printJson({ type: "recorded", session: name });
    // The turn's end is the other process's to report, so this result says only that it is still to come.
    const { session, usage } = await attached.status();
    await printJson({ type: "result", session, status: "waiting", text: "", waiting: [], usage, running: true });
  });
}
