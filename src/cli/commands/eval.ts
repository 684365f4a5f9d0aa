import { closeSync, mkdirSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { type Command, InvalidArgumentError } from "commander";
import { messageOf, PerdureError } from "../../core/errors.ts";
import { confinementIn } from "../../host/confinement.ts";
import { type Launch, launchAgent, relaunch } from "../../host/launch.ts";
import { chooseModels } from "../../host/models.ts";
import type { Runtime } from "../../index.ts";
import { loadCases } from "../../observe/evals/cases.ts";
import { type EvalOptions, type EvalReport, evaluate, type Version } from "../../observe/evals/evaluate.ts";
import { junit, trajectories } from "../../observe/evals/formats.ts";
import type { GraderSandbox } from "../../observe/evals/graders.ts";
import { loadSettings } from "../../settings/load.ts";
import { type AddFlags, addCase } from "../evals/add-case.ts";
import { describeReport, describeTrial } from "../evals/report.ts";
import { runTrialInSubprocess, serveTrial } from "../evals/trial-process.ts";
import { EXIT } from "../exit.ts";
import {
  count,
  existing,
  httpUrl,
  type LaunchFlags,
  modelId,
  repeatable,
  type StoreFlags,
  withLaunchFlags,
  withStoreFlags,
  withTenantFlag,
} from "../flags.ts";
import { pluralise } from "../format.ts";
import { inform, print, printJson, warn } from "../output.ts";
import { sessionCommand, withRuntime, withSession } from "../sessions.ts";

interface Flags extends LaunchFlags, Pick<EvalOptions, "repeats" | "concurrency" | "minPassRate" | "fresh" | "keep"> {
  baselineModel?: string;
  baselineUrl?: string;
  baselineAgent?: string;
  judge?: string;
  judgeUrl?: string;
  junit?: string;
  trajectories?: string;
}

const LAUNCH_FLAGS = ["model", "baseUrl", "effort", "agent", "sandbox", "maxSteps", "maxTokens", "maxCost", "maxTime"];

export default (command: Command) => {
  command.description("Run cases, grade them, and compare two versions of an agent");
  withLaunchFlags(withStoreFlags(command.command("run", { isDefault: true })), { only: LAUNCH_FLAGS })
    .description("Run cases. After a crash, the same command resumes them.")
    .argument("[path...]", "cases, or folders of them", ["evals"])
    .option("--repeats <n>", "how often to run each case", count, 1)
    .option("--concurrency <n>", "how many trials run at once", count, 4)
    .option("--baseline-model <id>", "compare with this model", modelId)
    .option("--baseline-url <url>", "compare with a model on this server", httpUrl)
    .option("--baseline-agent <module>", "compare with this agent", existing("file"))
    .option("--judge <id>", "the model that grades by rubrics (default: the one under test)", modelId)
    .option("--judge-url <url>", "its server", httpUrl)
    .option("--min-pass-rate <percent>", "exit 1 below this (default: 100, or 0 with a baseline)", percent)
    .option("--junit <file>", "write the results as JUnit XML")
    .option("--trajectories <file>", "write each trial's conversation and grades as JSON Lines")
    .option("--fresh", "start over, even if the last run is unfinished")
    .option("--keep", "leave the workspaces on disk")
    .action(run);
  sessionCommand(
    command.command("add"),
    "Turn a session into a case: its prompts, and its files as they were before it",
  )
    .option("--name <name>", "the case's name (default: the session's)")
    .option("--dir <dir>", "the folder of cases", "evals")
    .option("--command <command>", "pass if this exits with 0 (repeatable)", repeatable(String))
    .option(
      "--function <module>",
      "pass if this module's default export says so (repeatable)",
      repeatable(existing("file")),
    )
    .option("--rubric <text>", "pass if a model finds that this holds (repeatable)", repeatable(String))
    .option("--setup <command>", "prepare each workspace with this, as in: npm ci")
    .option("--no-workspace", "start from an empty workspace")
    .action((name: string, flags: AddFlags) => withSession(name, flags, (session) => addCase(session, flags)));
  withTenantFlag(withStoreFlags(command.command("trajectory")))
    .description("Print sessions as JSON Lines for training")
    .argument("<session...>")
    .action((names: string[], flags: StoreFlags) =>
      withRuntime(flags, async (runtime) => {
        for (const name of names)
          for (const part of await trajectories(runtime.attach(name, { tenant: flags.tenant }))) await printJson(part);
      }),
    );
  command.command("play", { hidden: true }).action(serveTrial);
};

function percent(text: string): number {
  const number = Number(/^(\d+(?:\.\d+)?)%?$/.exec(text)?.[1]);
  // 0.9 probably means 90%. Read as 0.9%, it would let nearly anything pass.
  if (number === 0 || (number > 1 && number <= 100)) return number / 100;
  throw new InvalidArgumentError("Give a percentage, as in 90.");
}

async function run(paths: string[], flags: Flags): Promise<void> {
  const cases = await loadCases(...paths);
  const outputs = { junit: openOutput(flags.junit), trajectories: openOutput(flags.trajectories) };
  const { settings } = loadSettings();
  await withRuntime(flags, async (runtime, store) => {
    const candidate = await buildVersion(relaunch(undefined, flags), store);
    const { baselineModel: model, baselineUrl: baseUrl, baselineAgent: agent, judge: id, judgeUrl } = flags;
    const past = { session: "", agent: "", model: candidate.model, launch: candidate.launch };
    const baseline =
      model || baseUrl || agent ? await buildVersion(relaunch(past, { model, baseUrl, agent }), store) : undefined;
    if (baseline?.name === candidate.name) baseline.name += " (baseline)";
    const judging =
      id || judgeUrl
        ? await chooseModels(relaunch(past, { model: id, baseUrl: judgeUrl }), undefined, settings)
        : candidate.agent;
    const report = await evaluate(runtime, {
      ...flags,
      cases,
      candidate,
      baseline,
      judge: judging.model,
      sandbox: gradersSandbox(flags, store),
      onStart: ({ run, trials, resumed }) =>
        inform(
          resumed ? `Resuming run ${run}. To start over, add --fresh.` : `Run ${run}: ${pluralise(trials, "trial")}.`,
        ),
      onTrial: (trial) => inform(describeTrial(trial)),
    });
    if (outputs.junit) writeFileSync(outputs.junit, junit(report));
    if (outputs.trajectories) await writeTrajectories(outputs.trajectories, runtime, report);
    await (flags.json ? printJson(report) : print(describeReport(report)));
    if (flags.keep) inform(`The workspaces are in ~/.cache/perdure/evals/${report.run}`);
    process.exitCode = report.ok ? EXIT.completed : EXIT.failed;
  });
}

/** Builds the agent once here, so that a mistake in it stops the run before any trial. */
async function buildVersion(given: Launch, store: string) {
  const { agent, workflow, model, warnings } = await launchAgent(given, { store });
  if (workflow) throw new PerdureError("invalid-eval", `${given.agent} exports a workflow. An eval needs an agent.`);
  for (const warning of warnings) warn(warning);
  // Pin the model, since a trial's workspace has different settings.
  const launch = given.agent && !given.model ? { ...given, importedModel: model } : { ...given, model };
  const name = `${agent.name}${agent.version ? ` ${agent.version}` : ""} on ${model}`;
  const identity = [launch, launch.agent && readFileSync(launch.agent, "utf8")];
  const version: Version = { name, identity, play: (play) => runTrialInSubprocess({ play, launch, store }) };
  return { ...version, agent, model, launch };
}

/** A grader runs what the agent wrote, so it may see no more than the agent could. It may need to build. */
function gradersSandbox({ sandbox }: Flags, store: string): GraderSandbox {
  const { policy } = confinementIn(".", { sandbox, protectedPaths: store.startsWith("/") ? [store] : [] });
  return { ...policy, mode: policy.mode === "off" ? "off" : "workspace-write" };
}

/** Opened before the run, so that an unwritable path does not waste a whole eval. */
function openOutput(path: string | undefined): number | undefined {
  if (path === undefined) return undefined;
  try {
    mkdirSync(dirname(resolve(path)), { recursive: true });
    return openSync(path, "w");
  } catch (error) {
    throw new PerdureError("invalid-eval", `Cannot write ${path}: ${messageOf(error)}. Name another file.`);
  }
}

async function writeTrajectories(file: number, runtime: Runtime, { trials }: EvalReport): Promise<void> {
  for (const { session, case: name, version, repeat, outcome, grades } of trials) {
    for (const part of outcome === "error" ? [] : await trajectories(runtime.attach(session))) {
      const labels = { case: name, version, repeat, passed: outcome === "passed", grades };
      writeFileSync(file, `${JSON.stringify({ ...labels, ...part })}\n`);
    }
  }
  closeSync(file);
}
