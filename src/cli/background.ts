import { GOAL } from "../coding/goal/features.ts";
import { PerdureError } from "../core/errors.ts";
import type { Launch } from "../host/launch.ts";
import { type AttemptFlags, attemptsOf } from "./attempts.ts";
import { daemonFor, isOwnTenant } from "./client.ts";
import type { LaunchFlags } from "./flags.ts";
import { commandsFor } from "./next-commands.ts";
import { inform, print, printJson } from "./output.ts";
import { type ExpandedPrompt, isIdle } from "./prompt-expansion.ts";
import { announceLaunch } from "./resume.ts";

/** Hands a turn to the daemon, and returns once it is on disk. */
export async function runInBackground(
  name: string,
  flags: LaunchFlags & AttemptFlags & { goal?: boolean },
  compose: (launch: Launch) => Promise<ExpandedPrompt>,
) {
  const refuse = (cause: string) => {
    throw new PerdureError("no-daemon", `${cause} Leave out --background to run the turn in this process.`);
  };
  if (!isOwnTenant(flags)) refuse("The daemon runs no tenant's sessions.");
  const { host } = (await daemonFor(flags, refuse)) ?? refuse("PERDURE_DAEMON is off.");
  const session = host.session(name);
  const opened = await host.open(name, flags, { create: true });
  announceLaunch(session.name, opened);
  const { text, message, reads } = await compose(opened.launch);
  const order = flags.goal ? ([GOAL, { goal: text }] as const) : attemptsOf(text, flags);
  const attached = !order && reads.length > 0 && (await isIdle(session)) ? reads : [];
  for (const read of attached) await session.order("read", read);
  await (order ? session.order(order[0], order[1]) : session.send(message, { queue: attached.length > 0 }));
  await (flags.json ? printJson({ type: "recorded", session: session.name }) : print(session.name));
  const next = commandsFor(session.name, flags);
  inform(`It runs in the background. To follow it, or to get its answer, run:\n  ${next("attach")}\n  ${next("wait")}`);
}
