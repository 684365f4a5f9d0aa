// A digest of a repository's commits, written to digest.md each morning.
//
//   perdure schedule set digest "24 hours ago" --cron "0 8 * * *" --agent examples/digest.mjs --model ollama/qwen3
//   perdure schedule run

import { execFile } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { promisify } from "node:util";
import { agent, workflow } from "perdure";

const writer = agent({ name: "writer", instructions: "Sum up these commits for the team, in three sentences." });

async function commitsSince(since) {
  const { stdout } = await promisify(execFile)("git", ["log", `--since=${since}`, "--format=%an: %s", "-200"]);
  return stdout;
}

export default workflow({
  name: "digest",
  input: { type: "string" },
  async run(since, ctx) {
    const commits = await ctx.step("read", () => commitsSince(since), { recovery: "retry" });
    const text = commits ? (await ctx.spawn(writer, commits)).text : "No commits.";
    await ctx.step("write", () => writeFile("digest.md", `${text}\n`), { recovery: "retry" });
    return text;
  },
});
