import { setImmediate } from "node:timers";

const gathered: (() => void)[] = [];

/**
 * Calls back once the event loop has done all that it can without waiting. What a callback gathers comes last in the
 * same pass, so every session fills its commit before the store writes them all in one. Callbacks must not throw.
 */
export function gather(callback: () => void): void {
  if (gathered.push(callback) === 1) setImmediate(pass);
}

function pass(): void {
  for (const callback of gathered) callback();
  gathered.length = 0;
}
