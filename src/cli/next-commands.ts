import type { Waiting } from "../core/events.ts";
import { withoutCredentials } from "../host/credentials.ts";
import { describeGrant, titleOf } from "../transcript/asking.ts";
import { commandLine } from "./command-line.ts";
import type { StoreFlags } from "./flags.ts";
import { describeDuration } from "./format.ts";
import { paint, printable } from "./output.ts";

/** Builds the command line for a command on one session, such as `next("approve", ["w7"])`. */
export type NextCommand = (command: string, operands?: string[], flags?: string[]) => string;

/** The flag that a suggested command needs to find the same store. */
export const storeFlag = ({ store }: StoreFlags) =>
  store && store !== process.env.PERDURE_STORE ? ["--store", withoutCredentials(store)] : [];

export const tenantFlag = ({ tenant }: StoreFlags) => (tenant === undefined ? [] : ["--tenant", tenant]);

export function commandsFor(session: string, given: StoreFlags): NextCommand {
  const where = [...tenantFlag(given), ...storeFlag(given)];
  return (command, operands = [], flags = []) => {
    const args = command === "run" ? [command, ...operands] : [command, session, ...operands];
    return commandLine(args, [...(command === "run" ? ["--session", session] : []), ...flags, ...where]);
  };
}

/** What a session waits for, in full, and the commands that answer it. */
export function describeWaiting(waiting: Waiting, next: NextCommand): string {
  const { kind, reason, preview } = waiting;
  const { title, isWhole } = titleOf(waiting);
  const input = preview === undefined || kind !== "approval" ? inputOf(waiting) : undefined;
  const details = kind === "approval" && isWhole ? [title, reason] : [reason, preview, input];
  const bars = details.flatMap((detail) => (detail ? printable(detail).trimEnd().split("\n") : []));
  return [
    paint("yellow", printable(headline(waiting))),
    ...bars.map((line) => `  │ ${line}`),
    ...answerCommands(waiting, next).map((line) => `  ${printable(line)}`),
  ].join("\n");
}

function inputOf({ kind, input }: Waiting): string | undefined {
  if (kind === "question") {
    const { question, form } = Object(input);
    return form === undefined ? String(question) : `${question}\n${JSON.stringify(form, undefined, 2)}`;
  }
  if (kind !== "approval" && kind !== "unknown-outcome") return undefined;
  return JSON.stringify(input, undefined, 2);
}

export function headline({ kind, tool = "a call", name, until, child }: Waiting): string {
  const deadline =
    until === undefined ? "" : ` until ${new Date(until).toISOString()}, in ${describeDuration(until - Date.now())}`;
  const ending = child ? `${deadline}, for the subagent ${child}` : deadline;
  switch (kind) {
    case "approval":
      return `Waiting for approval of ${tool === "allow_hosts" ? "a new host" : tool}${ending}`;
    case "unknown-outcome":
      return `Waiting to hear whether ${tool} took effect`;
    case "question":
      return `Waiting for an answer${ending}`;
    case "signal":
      return `Waiting for the signal "${name}"${ending}`;
    case "timer":
      return `Sleeping${ending}`;
    case "child":
    case "task":
      return `Waiting for the ${kind} ${name}${ending}`;
  }
}

function answerCommands({ id, kind, name = "", rules }: Waiting, next: NextCommand): string[] {
  switch (kind) {
    case "approval":
      return [
        next("approve", [id]),
        ...(rules
          ? [
              `${next("approve", [id], ["--for-session"])}  # allows ${rules.map(describeGrant).join(", ").replaceAll("\n", " ")}`,
            ]
          : []),
        next("deny", [id]),
      ];
    case "unknown-outcome":
      return ["--done", "--retry", "--failed"].map((outcome) => next("resolve", [id], [outcome]));
    case "question":
      return [next("answer", [id, "your answer"])];
    case "signal":
      return [next("signal", [name])];
    case "timer":
    case "child":
    case "task":
      return [next("resume")];
  }
}
