import type { Client } from "../client.ts";
import { commandLine } from "../command-line.ts";
import { describeUsage } from "../format.ts";
import { commandsFor } from "../next-commands.ts";
import { inform, paint, printable } from "../output.ts";
import { exitCodeForSignal } from "../signals.ts";
import type { Chat } from "./chat.ts";
import type { Screen } from "./screen.ts";

/** `left` resolves on `leave`, on a signal, and when the terminal or the daemon has gone. */
export function watchForQuit(screen: Screen, client: Client) {
  let leave = () => {};
  const left = new Promise<void>((resolve) => {
    leave = resolve;
  });
  client.daemon?.stopped.addEventListener("abort", leave);
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(signal, () => {
      // Ctrl+C normally arrives as a key. As a signal, it is meant for the program that has the terminal.
      if (!screen.isOpen && signal === "SIGINT") return;
      process.exitCode = exitCodeForSignal(signal);
      leave();
    });
  }
  process.stdin.on("error", () => leave());
  process.prependListener("uncaughtException", () => screen.close());
  return { leave, left };
}

/** Detaches from the session once the screen is closed, and prints what is still running and how to return to it. */
export async function detach({ connection, app }: Chat): Promise<void> {
  const { session, status, running } = connection;
  const { daemon, flags } = app;
  const next = commandsFor(session.name, flags);
  connection.close();
  const daemonContinues = daemon && !daemon.stopped.aborted;
  const hasJobs = daemonContinues && status && (await daemon.status()).withJobs.includes(session.name);
  await app.close();
  if (!status) return;
  const advise = (lead: string, command: string) => inform(`${lead}, run:\n  ${printable(command)}`);
  inform(paint("dim", `${session.name} · ${describeUsage(status.usage)}`));
  if (running && daemonContinues) {
    advise("The turn continues in the background. To follow it", next("attach"));
    advise("To stop it", next("interrupt"));
  } else advise(running ? "The turn is paused, with nothing lost. To resume it" : "To come back to it", next("attach"));
  if (hasJobs)
    advise("Its background jobs keep running. Stop one with /ps there. To stop all", commandLine(["daemon", "stop"]));
}
