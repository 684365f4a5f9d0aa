import type { ToolContext } from "../../index.ts";
import { rootOf } from "../records.ts";

/** The user moves the running commands to the background by giving this record a new value. */
const BACKGROUND = "background";
const POLL_INTERVAL = 100;

interface Backgrounding {
  /** Aborts when the command should become a job. Its reason says why. */
  move: AbortSignal;
  /** Aborts when the default timeout passes with nobody there. */
  expired: AbortSignal;
  end(): void;
}

/** Watches for a reason to stop waiting for a command. `defaultTimeout` is given only if the model set no timeout. */
export function watchForBackgrounding(ctx: ToolContext, defaultTimeout: number | undefined): Backgrounding {
  const [move, expired] = [new AbortController(), new AbortController()];
  const latest = () => rootOf(ctx).recall(BACKGROUND);
  const known = latest();
  const poll = setInterval(() => {
    if (latest() !== known && ctx.isAttended()) move.abort("The user moved it to the background");
  }, POLL_INTERVAL);
  const expire = () =>
    ctx.isAttended()
      ? move.abort("It outlasted the default timeout, and was moved to the background")
      : expired.abort();
  const timer = defaultTimeout && setTimeout(expire, defaultTimeout);
  return {
    move: move.signal,
    expired: expired.signal,
    end() {
      clearInterval(poll);
      clearTimeout(timer);
    },
  };
}
