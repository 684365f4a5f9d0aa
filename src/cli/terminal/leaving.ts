import { commandsFor } from "../advice.ts";
import type { Client } from "../client.ts";
import { commandLine } from "../command-line.ts";
import { describeUsage } from "../format.ts";
import { inform, paint, printable } from "../output.ts";
import { exitCodeAt } from "../signals.ts";
import type { Chat } from "./chat.ts";
import type { Screen } from "./screen.ts";

/** `left` resolves on `leave`, on a signal, and when the terminal or the daemon has gone. */
export function untilLeft(screen: Screen, client: Client) {
  let leave = () => {};
  const left = new Promise<void>((resolve) => {
    leave = resolve;
  });
  client.daemon?.stopped.addEventListener("abort", leave);
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(signal, () => {
      // Ctrl+C is a key here. As a signal it is meant for a program that has borrowed the terminal.
      if (!screen.isOpen && signal === "SIGINT") return;
      process.exitCode = exitCodeAt(signal);
      leave();
    });
  }
  process.stdin.on("error", () => leave());
  process.prependListener("uncaughtException", () => screen.close());
  return { leave, left };
}

/** Lets go of the session, once the screen is closed, and says what goes on and how to get back to it. */
export async function letGo({ link, place }: Chat): Promise<void> {
  const { session, status, running } = link;
  const { daemon, flags } = place;
  const next = commandsFor(session.name, flags);
  link.close();
  const goesOn = daemon && !daemon.stopped.aborted;
  const hasJobs = goesOn && status && (await daemon.status()).withJobs.includes(session.name);
  await place.close();
  if (!status) return;
  const advise = (lead: string, command: string) => inform(`${lead}, run:\n  ${printable(command)}`);
  inform(paint("dim", `${session.name} · ${describeUsage(status.usage)}`));
  if (running && goesOn) {
    advise("The turn goes on in the background. To follow it", next("attach"));
    advise("To stop it", next("interrupt"));
  } else advise(running ? "The turn is paused, with nothing lost. To carry on" : "To come back to it", next("attach"));
  if (hasJobs)
    advise("Its background jobs go on. Stop one with /ps there. To stop all", commandLine(["daemon", "stop"]));
}
