import { PerdureError, type Result, type Tool, type WorkflowContext, workflow } from "../../index.ts";
import type { ChangeSpan } from "../../workspace/changes.ts";
import { abbreviateList } from "../abbreviate.ts";
import { denyInPlanMode } from "../plan.ts";
import { inputOf } from "../tools/input.ts";
import { ATTEMPTS, type AttemptsInput, MAX_ATTEMPTS } from "./attempts-input.ts";
import type { AgentFactory, IsolatedWriter } from "./writer.ts";

const NONE = "None of them";
/** How much of a diff, or of a check's output, the user is shown. */
const SHOWN = { diff: 20_000, output: 600 };

interface FinishedAttempt {
  writer: IsolatedWriter;
  /** Its number, model, size, time and cost, and the session that can be read. */
  summary: string;
  result: Result;
  change: ChangeSpan;
  patch: string;
  lines: number;
  checked?: ChangeSpan;
  /** Why it does not count. */
  failure?: string;
}

/** For interfaces: tries one prompt in several copies of the workspace, and applies one that passes the check. */
export const attemptsTool = (factory: AgentFactory): Tool<AttemptsInput, string> =>
  workflow({
    name: ATTEMPTS,
    hidden: true,
    permit: denyInPlanMode,
    input: inputOf<AttemptsInput>(["prompt", "attempts"], {
      prompt: { type: "string", minLength: 1 },
      attempts: { type: "integer", minimum: 1, maximum: MAX_ATTEMPTS },
      check: { type: "string", minLength: 1 },
      models: { type: "array", items: { type: "string" } },
      ask: { type: "boolean" },
    }),
    async run(input, ctx) {
      const { IsolatedWriter, describeRefusal } = await ctx.compute(() => import("./writer.ts"));
      const writers = Array.from(
        { length: input.attempts },
        (_, at) => new IsolatedWriter(factory, ctx, `attempt-${at + 1}`),
      );
      const attempts = await Promise.all(writers.map((writer, at) => attempt(writer, at, input, ctx)));
      const report = attempts.map(({ summary, failure }) => `${summary}: ${failure ?? "passed"}`).join("\n");
      const passed = attempts.filter(({ failure }) => !failure).sort((one, other) => one.lines - other.lines);
      const chosen = input.ask && passed.length > 1 ? await choose(passed, ctx) : passed[0];
      const outcome = chosen && (await chosen.writer.apply(chosen.change, input.check, chosen.checked));
      await Promise.all(writers.map((writer) => writer.remove()));
      const reading = "To read one, run: perdure log <its session>";
      if (chosen && Array.isArray(outcome)) {
        return `${chosen.result.text}\n\nTook attempt ${attempts.indexOf(chosen) + 1}, which changed ${outcome.join(", ")}.\n${report}\n${reading}`;
      }
      const unchosen = passed.length ? "none was chosen." : "no attempt passed.";
      const cause = outcome && !Array.isArray(outcome) ? describeRefusal(outcome) : unchosen;
      throw new PerdureError("not-merged", `Nothing was changed, since ${cause}\n${report}\n${reading}`);
    },
  });

async function attempt(
  writer: IsolatedWriter,
  at: number,
  { prompt, check, models = [] }: AttemptsInput,
  ctx: WorkflowContext,
): Promise<FinishedAttempt> {
  const model = models[at % models.length];
  const child = await writer.open({ name: `attempt-${at + 1}` }, { model });
  const began = ctx.now();
  const result = await ctx.spawn(child, prompt);
  const seconds = Math.round((ctx.now() - began) / 1000);
  const { change, ignoredFiles } = await writer.collect();
  const patch = await writer.patch(change);
  const lines = patch.match(/^[+-](?!\+\+ |-- )/gm)?.length ?? 0;
  const { cost, inputTokens, outputTokens } = result.usage;
  const spent = cost === undefined ? `${inputTokens + outputTokens} tokens` : `$${cost.toFixed(4)}`;
  const summary = [
    `Attempt ${at + 1}`,
    model,
    lines === 1 ? "1 line" : `${lines} lines`,
    `${seconds}s`,
    spent,
    result.session,
  ]
    .filter(Boolean)
    .join(" · ");
  const known = { writer, summary, result, change, patch, lines };
  if (result.status !== "completed") return { ...known, failure: result.error?.message ?? "it did not finish" };
  // An empty change would always win as the smallest.
  if (change.from === change.to) {
    const ignored = `only ignored files, which are not merged: ${abbreviateList(ignoredFiles)}`;
    return { ...known, failure: `it changed ${ignoredFiles.length ? ignored : "nothing"}` };
  }
  const checked = await writer.prepare(change, check);
  if ("to" in checked) return { ...known, checked };
  const failure =
    "conflicts" in checked
      ? `it clashes in ${checked.conflicts.join(", ")}`
      : `the check failed: ${checked.failedCheck.slice(-SHOWN.output).trim()}`;
  return { ...known, failure };
}

async function choose(passed: FinishedAttempt[], ctx: WorkflowContext): Promise<FinishedAttempt | undefined> {
  const choices = passed.map(({ summary }) => summary.split(" · ")[0] ?? "");
  const columns = passed.map(({ summary, patch }) => ({ title: summary, diff: patch.slice(0, SHOWN.diff) }));
  for (;;) {
    const answer = String(
      await ctx.ask("Which attempt should be applied?", { form: { choices: [...choices, NONE], columns } }),
    ).trim();
    const chosen = passed.find((_, at) => [choices[at], choices[at]?.split(" ")[1]].includes(answer));
    if (chosen || answer === NONE) return chosen;
  }
}
