import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { Layout } from "../layout/layout.ts";
import { realPath } from "../protocol/file-rules.ts";
import type { Setup } from "../protocol/methods.ts";
import { type Launcher, SUPERVISOR } from "./launch.ts";

/** The runtime's own keys are of no use to a command, wherever it runs. */
const OUR_KEYS =
  /^(PERDURE_TOKEN|AWS_BEARER_TOKEN_BEDROCK|(PERDURE|OPENAI|OPENROUTER|ANTHROPIC|GEMINI|GOOGLE_(GENERATIVE_AI|VERTEX)|AZURE(_OPENAI)?|CEREBRAS|DEEPSEEK|FIREWORKS|GROQ|MISTRAL|MOONSHOT|TOGETHER|XAI|ZAI)_API_KEY)$/;

/** No isolation: for the mode `off`, and for a command that the user allows outside the sandbox. */
export const unconfined: Launcher = async (policy, programs) => {
  // Apart from the sandbox's receipts, since no confined command may write where this supervisor does.
  const receipts = join(policy.directory, "outside");
  mkdirSync(receipts, { recursive: true, mode: 0o700 });
  const inherited = Object.entries(process.env).filter(([name]) => !OUR_KEYS.test(name));
  const { denyRead, denyWrite } = new Layout(policy, { system: false, mounts: false }).rules([]);
  const setup: Setup = {
    workspace: realPath(policy.workspace),
    receipts,
    ripgrep: programs.ripgrep,
    environment: { ...(Object.fromEntries(inherited) as Record<string, string>), ...policy.environment },
    limits: policy.limits ?? {},
    rules: { areas: [{ path: "/", access: "write" }], denyRead, denyWrite },
  };
  return {
    program: process.execPath,
    args: [join(programs.folder, SUPERVISOR)],
    environment: { PATH: process.env.PATH, TMPDIR: process.env.TMPDIR },
    setup,
    sharesNetwork: true,
    remedy: () => "Install Perdure again.",
  };
};
