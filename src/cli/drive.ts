import { dataOf } from "../core/content.ts";
import type { Delta, Event } from "../core/events.ts";
import type { Result } from "../core/result.ts";
import type { LocalHost } from "../host/local-host.ts";
import type { Session } from "../index.ts";
import { viewParts } from "../tools/codec.ts";
import type { DriveOptions } from "../transcript/session-api.ts";
import { EXIT, exit, exitCodeOf, problemOf } from "./exit.ts";
import type { StoreFlags } from "./flags.ts";
import { describeInput, describeUsage } from "./format.ts";
import { commandsFor, describeWaiting, type NextCommand } from "./next-commands.ts";
import { inform, outputsAreMerged, paint, print, printable, printJson } from "./output.ts";
import { ProgressPrinter } from "./progress.ts";
import { exitCodeForSignal } from "./signals.ts";

/** What a command needs of a session, whether this process runs it or the daemon does. */
export type DrivenSession = Pick<
  Session,
  "name" | "status" | "events" | "interrupt" | "approve" | "resume" | "retry" | "compact" | "call"
>;

/** Where a session runs. */
export interface RunLocation {
  attach(name: string): Pick<DrivenSession, "status" | "events">;
  /** Disconnects without waiting for running calls. */
  close(): Promise<void>;
  /** Whether the turn continues after `close`, as it does in the daemon. */
  outlivesCommand?: boolean;
  /** Events after this `seq` come from the work itself. */
  shownFrom?: number;
}

export const inThisProcess = (host: LocalHost): RunLocation => ({
  attach: (name) => host.attach(name),
  close: () => host.runtime.close({ grace: 0 }),
});

/** Runs a session until it is idle or waiting, such as `(session, options) => session.resume(options)`. */
export type Work = (session: DrivenSession, options: DriveOptions) => Promise<Result>;

export const resume: Work = async (session, options) => {
  const result = await session.resume(options);
  // It may have finished an interrupted undo. Show that as a report, and not as JSON.
  const report = Object(result.output);
  if (!["turns", "files", "merged", "kept", "effects", "warnings"].every((key) => Array.isArray(report[key])))
    return result;
  const { describeUndo } = await import("../coding/history/report.ts");
  return { ...result, text: describeUndo(report, describeInput).join("\n"), output: undefined };
};

/** Runs `work` with live progress, handles signals, prints the result, and sets the exit code. */
export async function drive(
  location: RunLocation,
  session: DrivenSession,
  flags: StoreFlags,
  work: Work,
): Promise<void> {
  const next = commandsFor(session.name, flags);
  const progress = new ProgressPrinter();
  const interruption = new AbortController();
  let suspension: Promise<never> | undefined;

  const suspend = async (signal: "SIGTERM" | "SIGHUP") => {
    await location.close();
    progress.end();
    if (location.outlivesCommand)
      inform(`The turn continues in the background. To stop it, run:\n  ${next("interrupt")}`);
    else inform(`Stopped by ${signal}, with nothing lost. To continue, run:\n  ${next("resume")}`);
    return exit(exitCodeForSignal(signal));
  };
  for (const signal of ["SIGTERM", "SIGHUP"] as const) process.on(signal, () => (suspension ??= suspend(signal)));
  process.on("SIGINT", () => {
    if (interruption.signal.aborted) return;
    interruption.abort();
    // npm passes on a Ctrl+C that the terminal has already delivered, so only a later one means "leave now".
    setTimeout(() => {
      inform("Still stopping. Press Ctrl+C again to leave at once.");
      process.on("SIGINT", () => exit(EXIT.interrupted));
    }, 1500);
  });

  const shown = !flags.json || !process.stdout.isTTY;
  const onEvent = (event: Event | Delta) => {
    if (flags.json) printJson(event);
    if (shown) progress.show(event);
  };
  const onChildEvent = (event: Event | Delta, child: string) => {
    if (shown && event.type !== "delta") progress.show(ofChild(event, child));
  };
  if (shown) await loadUnfinished(location, session, progress);
  const result = await work(session, { signal: interruption.signal, onEvent, onChildEvent }).catch(
    (error) => suspension ?? failure(session, error),
  );
  if (result.output !== undefined) result.output = dataOf(viewParts(result.output));
  await suspension;
  progress.end();
  if (!flags.json) await printAnswer(result, progress.streamed);
  inform(summaryOf(result, next));
  const advice = await adviceFor(session, result, next);
  if (advice) inform(advice);
  if (flags.json) await printJson({ type: "result", ...result });
  process.exitCode = EXIT[result.status];
}

/** Loads what an earlier process left unfinished, including its subagents' work. */
async function loadUnfinished(
  location: RunLocation,
  session: ReturnType<RunLocation["attach"]>,
  progress: ProgressPrinter,
  child?: string,
): Promise<void> {
  const status = await session.status().catch(() => undefined);
  if (!status || status.state === "idle") return;
  const children = new Map<string, string | undefined>();
  for await (const event of session.events()) {
    if (!child && event.seq > (location.shownFrom ?? event.seq)) break;
    progress.preload(child ? ofChild(event, child) : event);
    if (event.type === "wait.opened" && event.data.kind === "child") children.set(event.data.call, event.data.name);
    if (event.type === "call.finished") children.delete(event.data.call);
  }
  for (const name of children.values()) if (name) await loadUnfinished(location, location.attach(name), progress, name);
}

const ofChild = (event: Event, session: string): Delta => ({ type: "delta", kind: "child", session, event, text: "" });

/** Turns a store error into a failed result. A usage error is rethrown. */
async function failure(session: DrivenSession, thrown: unknown): Promise<Result> {
  const error = problemOf(thrown);
  if (exitCodeOf(error) !== EXIT.failed || process.env.PERDURE_DEBUG) throw thrown;
  const status = await session.status().catch(() => undefined);
  if (!status) throw thrown;
  return { session: session.name, status: "failed", text: "", waiting: [], usage: status.usage, error };
}

async function printAnswer({ status, text, output, sources = [] }: Result, streamed: string): Promise<void> {
  if (status !== "completed") return;
  const answer = output === undefined || typeof output === "string" ? (output ?? text) : JSON.stringify(output);
  const shown = answer.trim() === streamed.trim() && outputsAreMerged();
  if (answer && !shown) await print((process.stdout.isTTY ? printable(answer) : answer).replace(/\n$/, ""));
  if (!sources.length) return;
  const lines = sources.map(({ url, title }) => `- ${title ? `${title.replace(/\s+/g, " ")}: ` : ""}${url}`);
  // A program that reads structured output must find nothing after it.
  await (output === undefined ? print : inform)(printable(["", "Sources:", ...lines].join("\n")));
}

/**
 * A refusal would repeat, as would the verdict on attempts. `retry` refuses a workflow with an unknown outcome, or whose
 * compensations have run.
 */
const canTryAgain = (error: Result["error"]) =>
  !error ||
  !(
    ["content-refused", "call-unknown"].includes(error.code) ||
    /^(Taken back: |Nothing was changed, since )/m.test(error.message)
  );

function summaryOf({ session, status, waiting, usage, error }: Result, next: NextCommand): string {
  const lines = [paint("dim", `${session} · ${status} · ${describeUsage(usage)}`)];
  if (error) lines.push(`${paint("red", `${status === "failed" ? "error" : status}:`)} ${printable(error.message)}`);
  // An interrupted turn can leave an unknown outcome, which blocks the session until it is resolved.
  if (status !== "failed") lines.push(...waiting.map((one) => describeWaiting(one, next)));
  return lines.join("\n");
}

/** The command that takes a failed or stopped turn further, if there is one. */
async function adviceFor(session: DrivenSession, result: Result, next: NextCommand): Promise<string | undefined> {
  const { status, error, waiting, usage } = result;
  if (status === "failed" && canTryAgain(error)) {
    if (!error?.code.startsWith("call-")) return `To try again, run:\n  ${next("resume")}`;
    const { agent } = await session.status();
    // `retry` repeats a workflow's input, so it cannot help if that was refused.
    if (error.message.startsWith(`The arguments do not fit the schema of ${agent}:`))
      return `To give other input, run:\n  ${next("run", ["your JSON input"])}`;
    return `To try again, run:\n  ${next("retry")}`;
  }
  if ((status !== "limit" && status !== "interrupted") || waiting.length) return undefined;
  // A workflow has no model, and a message would start it anew.
  if ((await session.status()).model === undefined) return undefined;
  // With no price, a limit on cost would end every later turn too.
  const unpriced = error?.code === "limit-cost" && usage.cost === undefined;
  return `To continue, run:\n  ${next("run", ["Go on."], unpriced ? ["--max-cost", "none"] : [])}`;
}
