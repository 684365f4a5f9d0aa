import { onTestFinished } from "vitest";
import {
  type AgentOptions,
  agent,
  type Clock,
  type CodeModeOptions,
  codeMode,
  open,
  tool,
} from "../../../src/index.ts";
import { scriptedModel } from "../../../src/testing/index.ts";

export const echo = tool({ name: "echo", description: "Gives its input back.", readOnly: true, run: (input) => input });

/** A script, or a function that writes one from the last one's result. */
type Written = string | ((last: string) => string);

/** A session whose model runs the scripts one by one, and answers with the last one's result. */
export async function scripting(
  scripts: Written[],
  options: Partial<CodeModeOptions> = {},
  { clock, ...others }: Partial<AgentOptions> & { clock?: Clock } = {},
) {
  const prompts: string[] = [];
  const model = scriptedModel(({ step, messages, results: [last = ""] }) => {
    prompts.push(JSON.stringify(messages));
    const script = scripts[step];
    if (script === undefined) return { text: last };
    return { calls: [{ name: "run_code", input: { code: typeof script === "string" ? script : script(last) } }] };
  });
  const runtime = await open({ store: ":memory:", clock });
  onTestFinished(() => runtime.close());
  const scripter = agent({ name: "scripter", model, ...codeMode({ tools: [echo], ...options }), ...others });
  return { runtime, prompts, session: runtime.session(scripter, "s") };
}

/** What the model is told of one script. */
export async function resultOf(code: string, options?: Partial<CodeModeOptions>, others?: Partial<AgentOptions>) {
  const { session } = await scripting([code], options, others);
  return (await session.run("Go.")).text;
}
