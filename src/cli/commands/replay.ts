import { existsSync, readFileSync } from "node:fs";
import type { Command } from "commander";
import { diffArrays } from "diff";
import { LAUNCH, type Launch, launchAgent, relaunch } from "../../host/launch.ts";
import { modelOf } from "../../host/models.ts";
import type { Session } from "../../index.ts";
import { type ReplayedStep, replay, type StepOutput } from "../../observe/replay.ts";
import { EXIT } from "../exit.ts";
import { count, existing, type LaunchFlags, withLaunchFlags } from "../flags.ts";
import { describeInput, describeUsage, pluralise } from "../format.ts";
import { excerpt, inform, paint, print, printable, printJson, table } from "../output.ts";
import { sessionCommand, withSession } from "../sessions.ts";

interface Flags extends LaunchFlags {
  from?: number;
  instructions?: string;
  current?: boolean;
  all?: boolean;
  check?: boolean;
}

const LAUNCH_FLAGS = ["model", "baseUrl", "effort", "agent"];
const MAX_LINES = 60;

export default (command: Command) => {
  sessionCommand(command, "Resend a session's model requests, and show where the replies differ")
    .option("--from <step>", "the first step to resend (default: 1)", count)
    .option("--instructions <file>", "a system prompt in place of the recorded one", existing("file"))
    .option("--current", "use the session's agent as it is now, and not as it was recorded")
    .option("--all", "continue past the first difference")
    .option("--check", "exit 1 if a step differs");
  withLaunchFlags(command, { only: LAUNCH_FLAGS }).action(async (name: string, flags: Flags) => {
    const onStep = ({ step, same, replayed }: ReplayedStep) =>
      inform(`step ${step}  ${same ? paint("green", "same   ") : paint("yellow", "differs")}  ${briefly(replayed)}`);
    const instructions =
      flags.instructions && new TextDecoder().decode(readFileSync(flags.instructions)).replaceAll("\r\n", "\n");
    const report = await withSession(name, flags, async (session) =>
      replay(session, { from: flags.from, all: flags.all, instructions, onStep, ...(await subjectOf(session, flags)) }),
    );
    const { steps, difference, usage } = report;
    if (difference && flags.check) process.exitCode = EXIT.failed;
    if (flags.json) return printJson(report);
    await print(difference ? sideBySide(difference) : `No difference in ${pluralise(steps.length, "step")}.`);
    inform(paint("dim", `No tool ran, and nothing was stored. ${describeUsage(usage)}`));
  });
};

/** What to replay with. The session's module is loaded only if the flags ask for it, or only it knows the model. */
async function subjectOf(session: Session, flags: Flags) {
  const status = await session.status();
  const remembered = await session.recall<Launch>(LAUNCH);
  const launch = relaunch({ ...status, launch: remembered ?? { importedModel: status.model } }, flags);
  if (launch.cwd && !existsSync(launch.cwd)) launch.cwd = undefined;
  const wantsAgent = flags.agent || flags.current || flags.effort;
  if (wantsAgent && !remembered) relaunch(status, flags);
  if (wantsAgent || (launch.agent && !launch.model)) {
    const { agent } = await launchAgent(launch);
    return wantsAgent ? { agent } : { model: agent.model };
  }
  return { model: await modelOf(launch) };
}

const briefly = ({ text, calls }: StepOutput) =>
  excerpt(calls.map(({ name, input }) => `${name} ${describeInput(input)}`).join(", ") || text, 70);

function sideBySide({ step, recorded, replayed }: ReplayedStep): string {
  const width = Math.max(20, Math.floor(((process.stdout.columns || 120) - 5) / 2));
  const rows = [[excerpt(`recorded: ${recorded.model}`, width), " ", excerpt(`replayed: ${replayed.model}`, width)]];
  const [left, right] = [linesOf(recorded, width), linesOf(replayed, width)];
  const changes = diffArrays(left, right, { maxEditLength: 2000 }) ?? [
    { value: left, removed: true, added: false },
    { value: right, removed: false, added: true },
  ];
  for (const [index, { value, added, removed }] of changes.entries()) {
    if (!added && !removed) {
      const kept = value.length > 7 ? [...value.slice(0, 3), "…", ...value.slice(-3)] : value;
      rows.push(...kept.map((line) => [line, "│", line]));
    } else if (removed || !changes[index - 1]?.removed) {
      const [old, fresh] = removed
        ? [value, changes[index + 1]?.added ? (changes[index + 1]?.value ?? []) : []]
        : [[], value];
      for (let line = 0; line < Math.max(old.length, fresh.length); line++) {
        rows.push([
          paint("red", old[line] ?? "", process.stdout),
          "≠",
          paint("green", fresh[line] ?? "", process.stdout),
        ]);
      }
    }
  }
  const more =
    rows.length > MAX_LINES ? `\n… and ${pluralise(rows.length - MAX_LINES, "line")}. --json gives all.` : "";
  return `The first difference is at step ${step}.\n\n${table(rows.slice(0, MAX_LINES))}${more}`;
}

function linesOf({ text, calls }: StepOutput, width: number): string[] {
  const shown = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value));
  const fields = (input: unknown) =>
    typeof input === "object" && input
      ? Object.entries(input).map(([key, value]) => `  ${key}: ${shown(value)}`)
      : [`  ${shown(input)}`];
  const whole = [text.trim(), ...calls.flatMap(({ name, input }) => [`→ ${name}`, ...fields(input)])].filter(Boolean);
  const wrapped = new RegExp(`.{1,${width}}(?: |$)|.{${width}}`, "gmu");
  return (printable(whole.join("\n")).replaceAll("\t", "  ").match(wrapped) ?? []).map((line) => line.trimEnd());
}
