import { existsSync } from "node:fs";
import type { Command } from "commander";
import { PerdureError } from "../core/errors.ts";
import { LAUNCH } from "../host/launch.ts";
import type { LocalHost, Opened } from "../host/local-host.ts";
import type { Session } from "../index.ts";
import { drive, inThisProcess, resume, type Work } from "./drive.ts";
import { problemOf } from "./exit.ts";
import { type LaunchFlags, withLaunchFlags } from "./flags.ts";
import { commandsFor } from "./next-commands.ts";
import { inform, paint, printable, printJson, warn } from "./output.ts";
import { lastSeqOf, sessionCommand, withHost } from "./sessions.ts";

/** Prints the model, sandbox and workspace that a session will run with. */
export function announceLaunch(name: string, { launch, model, reason, warnings }: Omit<Opened, "isWorkflow">): void {
  const facts = [name, model, launch.sandbox && !launch.agent && `sandbox ${launch.sandbox}`, launch.cwd];
  inform(paint("dim", printable(facts.filter(Boolean).join(" · "))));
  if (reason) inform(`Using ${model}, since ${reason}. Choose another with --model, or in the settings.`);
  for (const warning of warnings) warn(warning);
}

/** Builds a session's agent, to drive it in this process. */
export async function launchSession(host: LocalHost, name: string, flags: LaunchFlags) {
  const { options, ...launched } = await host.launch(name, flags);
  const launch = { ...options.records[LAUNCH], cwd: options.workspace };
  announceLaunch(name, { ...launched, launch });
  return { ...launched, launch };
}

/** Runs an existing session with its remembered agent: in the daemon if that owns it, or else in this process. */
async function runWhereOwned(
  host: LocalHost,
  name: string,
  flags: LaunchFlags,
  work: Work,
  after?: number,
): Promise<void> {
  const daemon = (await host.isAdopted(name)) && (await (await import("./client.ts")).daemonFor(flags));
  if (!daemon) return drive(inThisProcess(host), (await launchSession(host, name, flags)).session, flags, work);
  const { followSession } = await import("./follow.ts");
  const client = { host: daemon.host, daemon, close: () => daemon.close() };
  const { session, location } = followSession(client, name, after ?? (await lastSeqOf(host.session(name))));
  const { state } = await host.session(name).status();
  const opened = await daemon.host.open(name, flags);
  // New flags make the daemon run an idle session for a moment. Wait for that, instead of reporting it as busy.
  if (after === undefined && (state === "idle" || state === "waiting")) await daemon.host.session(name).result();
  announceLaunch(name, opened);
  // `work` expects to be in the workspace, wherever the session runs.
  if (existsSync(opened.launch.cwd)) process.chdir(opened.launch.cwd);
  await drive(location, session, flags, work);
}

export function resumeSession(name: string, flags: LaunchFlags, work: Work): Promise<void> {
  return withHost(flags, async (host) => {
    const attached = host.attach(name);
    const { state } = await attached.status();
    if (state === "running") {
      const remedy = "Wait for it to end, or steer or interrupt the session.";
      throw new PerdureError("session-busy", `Another process is running the session ${name}. ${remedy}`);
    }
    // To repeat its last result, a session needs neither its agent nor its workspace.
    if (state === "idle" && work === resume) return drive(inThisProcess(host), attached, flags, work);
    await runWhereOwned(host, name, flags, work);
  });
}

/** Defines a command that may resume a session. It accepts the flags of `run`, but hides them from its help. */
export function resumingCommand(command: Command, description: string): Command {
  return withLaunchFlags(sessionCommand(command, description), { hidden: true });
}

/** Records an answer and resumes the session, unless another process is running it. */
export function answerAndResume(name: string, flags: LaunchFlags, answer: (session: Session) => Promise<boolean>) {
  return withHost(flags, async (host) => {
    const attached = host.attach(name);
    // The daemon may take the session as soon as the answer is on disk.
    const { state } = await attached.status();
    const head = await lastSeqOf(attached);
    if (!(await answer(attached))) warn("It had been answered already, and the first answer stands.");
    try {
      if (state !== "running" || (await attached.status()).state !== "running") {
        return await runWhereOwned(host, name, flags, resume, head);
      }
    } catch (error) {
      const { code, message } = problemOf(error);
      const advice = `Your answer is recorded. To continue, run: ${commandsFor(name, flags)("resume")}`;
      if (code !== "session-busy") throw new PerdureError(code, `${message}\n${advice}`, { cause: error });
    }
    inform("Recorded. The process that is running the session will take it from here.");
    if (!flags.json) return;
    await printJson({ type: "recorded", session: name });
    // The other process reports how the turn ends, so this result only says that it is still running.
    const { session, usage } = await attached.status();
    await printJson({ type: "result", session, status: "waiting", text: "", waiting: [], usage, running: true });
  });
}
