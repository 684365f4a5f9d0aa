import { json, textOf } from "../../core/content.ts";
import { messageOf } from "../../core/errors.ts";
import { content, type Part, PerdureError, type Tool, type WorkflowContext } from "../../index.ts";

const TIMEOUT_SECONDS = 900;
const MAX_LOST_ATTEMPTS = 3;

export interface CommandOutcome {
  passed: boolean;
  output: string;
}

/** Wraps the bash tool to return pass or fail as data, which a command's output cannot spoof. */
export function withExitCode(bash: Tool): Tool {
  const { recovery } = bash;
  return {
    ...bash,
    run: async (input, ctx) => structured(await bash.run(input, ctx)),
    async recovery(input, ctx) {
      const finding = typeof recovery === "function" ? await recovery(input, ctx) : { outcome: "unknown" as const };
      return finding.outcome === "done" ? { ...finding, output: structured(finding.output) } : finding;
    },
  };
}

function structured(result: unknown) {
  const { parts = [] }: { parts?: Part[] } = Object(result);
  const details = parts.filter((part) => part.type === "detail");
  const passed = details.some(({ value }) => Object(value).exitCode === 0);
  return content(json({ passed, output: textOf(parts) } satisfies CommandOutcome), ...details);
}

/** A denied or timed-out command fails. One that a crash interrupted inside the sandbox is run again. */
export async function runCommand(ctx: WorkflowContext, bash: Tool, command: string): Promise<CommandOutcome> {
  for (let attempt = 1; ; attempt++) {
    try {
      const result = await ctx.call(bash, { command, timeout: TIMEOUT_SECONDS });
      // A guardrail that withholds or rewrites a result leaves only text.
      return typeof result === "string" ? { passed: false, output: result } : (result as CommandOutcome);
    } catch (error) {
      const lost = error instanceof PerdureError && error.code === "unknown";
      if (!lost || attempt === MAX_LOST_ATTEMPTS) return { passed: false, output: messageOf(error) };
    }
  }
}
