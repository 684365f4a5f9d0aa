import { constants } from "node:os";

/** The exit code that shells give a process which this signal ended. */
export const exitCodeForSignal = (signal: NodeJS.Signals) => 128 + constants.signals[signal];

/** Resolves on the first of these signals. A second one kills the process at once, which loses nothing either. */
export function stopSignal(signals: NodeJS.Signals[] = ["SIGINT", "SIGTERM"]): Promise<NodeJS.Signals> {
  return new Promise((resolve) => {
    const stop = (signal: NodeJS.Signals) => {
      for (const one of signals) process.off(one, stop);
      resolve(signal);
    };
    for (const signal of signals) process.on(signal, stop);
  });
}
