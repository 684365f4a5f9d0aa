import { GOAL } from "../coding/goal/features.ts";
import { PerdureError } from "../core/errors.ts";
import type { Words } from "../transcript/session-api.ts";
import { commandsFor } from "./advice.ts";
import { type AttemptFlags, attemptsOf } from "./attempts.ts";
import { announce } from "./carry-on.ts";
import { daemonFor } from "./client.ts";
import type { LaunchFlags } from "./flags.ts";
import { inform, print, printJson } from "./output.ts";

/** Hands a turn to the daemon, and returns once it is on disk. */
export async function runInBackground(
  name: string,
  flags: LaunchFlags & AttemptFlags & { goal?: boolean },
  text: string,
  message: Words,
) {
  const refuse = (cause: string) => {
    throw new PerdureError("no-daemon", `${cause} Leave out --background to run the turn in this process.`);
  };
  const { host } = (await daemonFor(flags, refuse)) ?? refuse("PERDURE_DAEMON is off.");
  const session = host.session(name);
  announce(session.name, await host.open(name, flags, { create: true }));
  const order = flags.goal ? ([GOAL, { goal: text }] as const) : attemptsOf(text, flags);
  await (order ? session.order(order[0], order[1]) : session.send(message));
  await (flags.json ? printJson({ type: "recorded", session: session.name }) : print(session.name));
  const next = commandsFor(session.name, flags);
  inform(`It runs in the background. To follow it, or to get its answer, run:\n  ${next("attach")}\n  ${next("wait")}`);
}
