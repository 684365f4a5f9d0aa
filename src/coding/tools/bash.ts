import { relative } from "node:path";
import { content, OutcomeUnknown, PerdureError, type SessionContext, type ToolContext, tool } from "../../index.ts";
import type { Permission } from "../../policy/permission.ts";
import { strictest } from "../../policy/rules.ts";
import { escapePattern } from "../../policy/wildcard.ts";
import { type Command, type Receipt, SandboxLost } from "../../sandbox/sandbox.ts";
import type { RecoveryResult } from "../../tools/tool.ts";
import { abbreviateList } from "../abbreviate.ts";
import type { CodingContext } from "../coding-context.ts";
import { confinementFor } from "../confinement.ts";
import { saveForRestore } from "../history/save.ts";
import { addJob } from "../jobs.ts";
import { isOnlyClient, localPortsIn, projectRegistries } from "../local-ports.ts";
import { hostsReached, reportTraffic } from "../network.ts";
import { readOnlyReason } from "../plan.ts";
import { watchForBackgrounding } from "./backgrounding.ts";
import { planRemote, remoteOf } from "./git-remote.ts";
import { inputOf } from "./input.ts";
import { startJob } from "./job.ts";
import { checkCommand } from "./placeholders.ts";
import { describeReceipt } from "./receipt.ts";
import { noteMissedPorts, sandboxHints } from "./sandbox-hints.ts";

export interface BashInput {
  command: string;
  timeout?: number;
  background?: boolean;
  tty?: boolean;
  outside?: string;
}

const DEFAULT_SECONDS = 120;
const MAX_SECONDS = 3600;
/** The sandbox kills a command first, and knows the outcome. The gateway's timeout is for a sandbox that hangs. */
const GRACE_MS = 60_000;

// These are heuristics, which is acceptable: they matter only until the session first reads untrusted content.
const FETCHES = /\b(curl|wget|gh|git\s+(clone|fetch|pull))\b/;
const INSTALLS =
  /\b(np[mx]|pnpm|yarn|bun|deno|pip[3x]?|uvx?|poetry|conda|cargo|go|gem|bundle|composer|mvnw?|gradlew?|dotnet|mix)\s/;

const timeoutOf = ({ timeout }: BashInput) => Math.min(timeout || DEFAULT_SECONDS, MAX_SECONDS) * 1000;

export const bashTool = (coding: CodingContext) => {
  const isUnconfined = ({ outside }: BashInput) => Boolean(outside) || coding.mode === "off";
  return tool({
    name: "bash",
    description: "Run a command in a new shell, in the workspace. Gives its output, and its exit code unless 0.",
    input: inputOf<BashInput>(["command"], {
      command: { type: "string", minLength: 1 },
      timeout: {
        type: "number",
        minimum: 0,
        description: `Seconds: ${DEFAULT_SECONDS} by default, ${MAX_SECONDS} at most`,
      },
      background: { type: "boolean", description: "Start a job, such as a server. You are told when it ends" },
      tty: { type: "boolean", description: "Start a job with a terminal, for a program that needs input" },
      outside: {
        type: "string",
        description: "Only if the sandbox blocks it: why it must run outside. The user is asked",
      },
    }),
    timeout: (input) => timeoutOf(input) + GRACE_MS,
    traits: (input) =>
      isUnconfined(input)
        ? { private: true, sends: true, untrusted: coding.traits.untrusted || FETCHES.test(input.command) }
        : coding.traits,
    subjects: ({ command }) => [{ kind: "command", text: command, root: coding.workspace }],
    permit: (input, ctx) => permit(coding, input, ctx),
    recovery: (input, ctx) => recoverCommand(coding, isUnconfined(input), ctx),
    async run(input, ctx) {
      await checkCommand(input.command, () => coding.sandbox(ctx), coding.redactor);
      try {
        return await (input.background || input.tty ? startJob(coding, input, ctx) : run(coding, input, ctx));
      } catch (error) {
        throw error instanceof SandboxLost ? new OutcomeUnknown(error.message) : error;
      }
    },
  });
};

async function permit(coding: CodingContext, input: BashInput, ctx: SessionContext): Promise<Permission | undefined> {
  const { command, outside, background, tty } = input;
  if ((outside || background || tty) && readOnlyReason(ctx)) {
    return {
      verdict: "deny",
      reason: "In plan mode and in a read-only subagent, commands run only in the foreground and inside the sandbox.",
    };
  }
  return strictest([await askAboutGit(coding, command, ctx), await askAboutOutside(coding, input, ctx)]);
}

async function askAboutGit(
  coding: CodingContext,
  command: string,
  ctx: SessionContext,
): Promise<Permission | undefined> {
  if (!/\bgit\b/.test(command)) return undefined;
  const { skippedChecks } = await import("./git-checks.ts");
  const skipped = await skippedChecks(command, confinementFor(ctx, coding.confinement).policy);
  return skipped ? { verdict: "ask", reason: `The command would skip the user's ${skipped}.` } : undefined;
}

async function askAboutOutside(
  coding: CodingContext,
  input: BashInput,
  ctx: SessionContext,
): Promise<Permission | undefined> {
  const { command, outside, background, tty } = input;
  if (coding.mode === "off") return undefined;
  if (!outside) return background || tty ? undefined : (await planRemote(coding, command, ctx))?.permission;
  // A separate kind of rule, since allowing a command must not allow it outside the sandbox.
  const rules = [`outside(${escapePattern(command.trim())})`];
  return { verdict: "ask", reason: `The command would run outside the sandbox. The model's reason: ${outside}`, rules };
}

async function run(coding: CodingContext, input: BashInput, ctx: ToolContext) {
  const { command } = input;
  const handle = coding.handle(ctx);
  const sandbox = await handle.sandbox(ctx);
  const shown = coding.redactor.stream();
  const named = isOnlyClient(command) && !handle.hasJobs() ? localPortsIn(command) : [];
  const hostPorts = handle.network.hostPorts([...projectRegistries(coding.workspace), ...named]);
  const exec = (part: Partial<Command>) =>
    sandbox.exec({
      command,
      hostPorts,
      key: ctx.idempotencyKey,
      timeout: timeoutOf(input),
      signal: ctx.signal,
      outside: Boolean(input.outside),
      save: (path) => saveForRestore(ctx, coding.confinement, path),
      onOutput: (text) => ctx.progress(shown.push(text)),
      ...part,
    });
  // A command that may become a job has its default timeout enforced here, where it can be cancelled.
  const { move, expired, end } = watchForBackgrounding(ctx, input.timeout ? undefined : timeoutOf(input));
  const timeout = input.timeout ? timeoutOf(input) : undefined;
  const movable = readOnlyReason(ctx) ? {} : { timeout, detach: move, signal: AbortSignal.any([ctx.signal, expired]) };
  const [receipts, traffic] = await handle.network
    .watch(ctx, () => runSteps(coding, input, ctx, exec, movable))
    .finally(end);
  const receipt = receipts.at(-1) as Receipt;
  if (expired.aborted && receipt.ending.kind === "aborted") receipt.ending = { kind: "timeout" };
  await noteMissedPorts({ command, hostPorts, home: coding.confinement.home }, receipt, sandbox, traffic);
  const [host] = traffic.reached;
  // Package installs do not taint, or the approval of a registry would last for only one install.
  if (host && (FETCHES.test(command) || !INSTALLS.test(command))) ctx.addTaint({ untrusted: host });
  const { kind } = receipt.ending;
  if (kind === "aborted" || kind === "lost") throw new OutcomeUnknown(describeReceipt(receipt));
  const remarks = await reportTraffic(traffic, ctx);
  if (move.aborted && kind === "running") {
    const { outside, output } = receipt;
    const { id } = await addJob(handle, { key: ctx.idempotencyKey, command, read: output.bytes, outside }, ctx);
    remarks.unshift(`${move.reason}, as job ${id}. You will be told when it ends.`);
  }
  const describe = (one: Receipt) =>
    describeReceipt(one, [
      ...reportRemoved(coding, one, ctx),
      ...sandboxHints(command, one),
      ...(one === receipt ? remarks : []),
    ]);
  const text = receipts.map(describe).filter(Boolean).join("\n");
  if (kind !== "exited" && kind !== "running") throw new PerdureError(`command-${kind}`, text);
  return resultOf(receipt, text);
}

/** A line that pushes or fetches runs step by step, as a shell would. The last step has the call's key. */
async function runSteps(
  coding: CodingContext,
  { command, outside }: BashInput,
  ctx: ToolContext,
  exec: (part: Partial<Command>) => Promise<Receipt>,
  unsplit: Partial<Command>,
): Promise<Receipt[]> {
  const plan = outside ? undefined : await planRemote(coding, command, ctx);
  if (!plan) return [await exec(unsplit)];
  const receipts: Receipt[] = [];
  let [code, ranOutside] = [0, false];
  const runOne = async (part: Partial<Command>, isLast: boolean) => {
    const suffix = isLast ? "" : part.outside && !ranOutside ? "-remote" : `-${receipts.length}`;
    ranOutside ||= Boolean(part.outside);
    const receipt = await exec({ ...part, key: ctx.idempotencyKey + suffix });
    receipts.push(receipt);
    code = receipt.ending.kind === "exited" ? receipt.ending.code : -1;
  };
  for (const step of plan.steps) {
    const { after, remote } = step;
    if (code < 0 || after === (code === 0 ? "||" : "&&")) continue;
    const isLast = step === plan.steps.at(-1);
    if (!remote) {
      // Restores the previous step's exit code in `$?`.
      await runOne({ command: code === 0 ? step.command : `(exit ${code}); ${step.command}` }, isLast);
      continue;
    }
    if (receipts.length > 0 && JSON.stringify(await remoteOf(coding, step.command, ctx)) !== JSON.stringify(remote)) {
      const rest = `The steps before \`${step.command}\` ran, and changed what it would do. Run the rest again.`;
      throw new PerdureError("remote-changed", rest);
    }
    await runOne({ ...remote.outside, outside: true }, isLast && !remote.inside);
    if (remote.inside && code === 0) await runOne({ command: remote.inside }, isLast);
  }
  return receipts;
}

function reportRemoved({ workspace }: CodingContext, { removed = [] }: Receipt, ctx: ToolContext): string[] {
  if (removed.length === 0) return [];
  const names = removed.map((path) => JSON.stringify(relative(workspace, path)));
  const text = `Removed ${abbreviateList(names, 20)}: made during this command, against a rule that denies writing there.`;
  ctx.notice(`${text} To get a file back, run: perdure restore ${ctx.session.name} <path>`);
  return [text];
}

function resultOf({ ending }: Receipt, text: string) {
  const exitCode = ending.kind === "exited" ? ending.code : undefined;
  const job = ending.kind === "running" || undefined;
  return content({ type: "text", text }, { type: "detail", kind: "command", value: { exitCode, job } });
}

/** A command is never rerun. The model can inspect effects inside the sandbox, and the user judges any outside. */
async function recoverCommand(coding: CodingContext, unconfined: boolean, ctx: ToolContext): Promise<RecoveryResult> {
  const sandbox = await coding.sandbox(ctx);
  const receipt = await sandbox.receipt(ctx.idempotencyKey);
  const ranOutside = receipt?.outside || (await sandbox.receipt(`${ctx.idempotencyKey}-remote`));
  const hosts = await hostsReached(ctx);
  if (hosts[0]) ctx.addTaint({ untrusted: hosts[0] });
  if (receipt?.ending.kind === "exited")
    return { outcome: "done", output: resultOf(receipt, describeReceipt(receipt)) };
  const remarks = hosts.length ? [`It had connected to ${hosts.join(", ")}.`] : [];
  const output = receipt ? describeReceipt(receipt, remarks) : "No receipt of it is here, so it may never have begun.";
  return { outcome: unconfined || ranOutside || hosts.length ? "unknown" : "report", output };
}
