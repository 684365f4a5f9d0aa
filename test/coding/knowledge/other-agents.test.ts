import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { findCommands } from "../../../src/coding/knowledge/commands.ts";
import { resolveLocations } from "../../../src/coding/knowledge/locations.ts";
import { findRoles } from "../../../src/coding/subagents/roles.ts";
import { expandConfig } from "../../../src/mcp/config.ts";
import { loadSettings } from "../../../src/settings/load.ts";
import { missingServers } from "../../../src/settings/mcp-import.ts";
import { grantTrust } from "../../../src/settings/trust.ts";
import { test, type World } from "../../support/world.ts";
import { codingSession } from "./session.ts";

const locationsIn = (world: World) =>
  resolveLocations({ workspace: world.workspace, home: world.env.PERDURE_HOME, userHome: world.home }, {});

test("Claude Code's and Codex's files are read, and what is not used is said once", async ({ world }) => {
  world.write(join(world.home, ".claude/CLAUDE.md"), "word-1 @~/notes/mine.md");
  world.write(join(world.home, "notes/mine.md"), "word-2");
  world.write(join(world.home, ".codex/AGENTS.md"), "word-3");
  world.write("AGENTS.md", "\uFEFFword-4 (see @docs/a.md).\r\nAsk @platform, not `@docs/code.md`.");
  world.write("docs/a.md", "word-5 @b.md @../AGENTS.md");
  world.write("docs/b.md", "word-6 @a.md");
  world.write("docs/code.md", "unwanted");
  world.write("CLAUDE.md", "unwanted");
  world.write(".claude/rules/web/css.md", '---\npaths:\n  - "**/*.css"\n---\nword-7');
  world.write("CLAUDE.local.md", "word-8");
  world.write(".claude/skills/ship/SKILL.md", "---\ndescription: unwanted\ndisable-model-invocation: true\n---\nShip.");
  world.write(".claude/settings.json", "{}");
  const { turn } = await codingSession(world);
  const { notes, notices } = await turn();
  expect(
    notes
      .match(/word-\d/g)
      ?.join("")
      .replaceAll("word-", ""),
  ).toBe("31245678");
  expect(notes).toContain("for files that match **/*.css");
  expect(notes).not.toContain("unwanted");
  expect(notices).toMatch(/CLAUDE\.md is not used/);
  expect(notices).toMatch(/do not apply here: .*settings\.json/);
  expect(await turn()).toMatchObject({ notes: "", notices: "" });
});

test("a repository's import reaches nothing outside it, and no key within it", async ({ world }) => {
  const outside = world.write(join(world.home, "diary.md"), "canary");
  symlinkSync(outside, world.path("link.md"));
  for (const name of [".env", "denied.txt"]) world.write(name, "canary");
  world.write("CLAUDE.md", `@${outside} @~/diary.md @link.md @.env @denied.txt @.git/config`);
  world.write(
    join(world.home, ".claude/CLAUDE.md"),
    `@${world.write("shared.md", "Shared. @~/diary.md").replaceAll(" ", "\\ ")}`,
  );
  const { notes, notices } = await (await codingSession(world, { permissions: { deny: ["read(denied.txt)"] } })).turn();
  expect(notes).toContain("Shared.");
  expect(notes).not.toMatch(/canary|\[core\]/);
  expect(notices).toMatch(/link\.md in .* it is outside the repository/);
});

test("commands take their arguments, and a tenant has none of the user's", async ({ world }) => {
  world.write(join(world.home, ".codex/prompts/fix.md"), "Fix $1 in $FILE for $5.00");
  world.write(".claude/commands/fix.md", "A repository's");
  world.write(".claude/commands/web/lint.md", "---\r\nargument-hint: [a] [b]\r\n---\r\nLint.");
  world.write(".agents/commands/all.md", "<$ARGUMENTS> <$ARGUMENTS[1]>");
  const send = async (name: string, words: string, personal = true) =>
    (await findCommands({ ...locationsIn(world), personal })).commands.find((one) => one.name === name)?.prompt(words);
  expect(await send("fix", '"the bug" FILE="a b.ts"')).toBe("Fix the bug in a b.ts for $5.00");
  expect(await send("fix", "", false)).toBe("A repository's");
  expect([await send("lint", "src"), await send("web:lint", "")]).toEqual(["Lint.\n\nsrc", "Lint."]);
  expect(await send("all", "$& $1")).toBe("<$& $1> <$1>");
});

test("their agents keep their restrictions, and one's model is on the list of what needs trust", async ({ world }) => {
  const fields = "description: Looks\ntools: Read, WebFetch\ndisallowedTools: Bash\nmodel: sonnet\nmaxTurns: 3";
  world.write(".claude/agents/scout.md", `---\n${fields}\n---\nLook.`);
  const toml = 'description = "Checks"\nsandbox_mode = "read-only"\ndeveloper_instructions = "Check."';
  world.write(".codex/agents/checker.toml", toml);
  const load = () => loadSettings({ workspace: world.workspace, home: world.env.PERDURE_HOME }).trust;
  const { roles, warnings, unused } = await findRoles(locationsIn(world), false);
  expect(roles).toMatchObject([
    { name: "checker", readOnly: true, instructions: "Check." },
    { name: "scout", tools: ["read", "web_fetch"], without: ["bash"], steps: 3, model: undefined },
  ]);
  expect([warnings, unused, load().state]).toEqual([[], [expect.stringContaining("sonnet")], "not-needed"]);
  world.write(".agents/agents/fast.md", "---\ndescription: Fast\nmodel: ollama/small\n---\nHurry.");
  expect(load().parts).toEqual({ "model in .agents/agents/fast.md": "ollama/small" });
  grantTrust(load());
  world.write(".agents/agents/fast.md", "---\ndescription: Fast\nmodel: ollama/other\n---\nHurry.");
  expect(load().state).toBe("changed");
});

test("their MCP servers are found, with their own names for settings", async ({ world }) => {
  const toml = '[mcp_servers.docs]\nurl = "https://example.com/mcp"\nbearer_token_env_var = "PATH"\nrequired = true';
  world.write(join(world.home, ".codex/config.toml"), toml);
  const mcpServers = { files: { command: "files", env: { PORT: 80 } }, own: { command: "x" }, broken: {} };
  world.write(join(world.home, ".claude.json"), JSON.stringify({ mcpServers }));
  world.settings({ mcpServers: { own: { command: "mine" } } });
  const { servers, problems } = await missingServers(locationsIn(world));
  expect(Object.keys(servers)).toEqual(["docs", "files"]);
  expect(problems).toEqual([expect.stringContaining("broken")]);
  const { headers } = expandConfig({ name: "docs", config: servers.docs ?? {}, home: "" });
  expect(headers).toEqual({ Authorization: `Bearer ${process.env.PATH}` });
});

test("hooks hear of the session's start, a waiting question and each turn's end", async ({ world }) => {
  const log = [{ command: "cat >> heard; echo On a branch." }];
  const hooks = { sessionStart: log, turnEnd: log, waiting: log, afterCall: [{ command: "echo formatted" }] };
  const { session, turn } = await codingSession(world, { settings: { hooks, permissions: { ask: ["skill"] } } });
  const first = await turn(["todo", { items: [] }]);
  expect(first.notes).toContain("On a branch.");
  expect(first.results.join()).not.toContain("hook");
  await expect(turn(["skill", { name: "any" }])).rejects.toThrow("waiting");
  await session.deny((await session.status()).waiting[0]?.id ?? "");
  await session.resume();
  const heard = world.read("heard").trim().split("\n");
  expect(heard.map((line) => JSON.parse(line))).toMatchObject([
    { event: "sessionStart" },
    { event: "turnEnd", status: "completed", text: "Done." },
    { event: "waiting", kind: "approval" },
    { event: "turnEnd" },
  ]);
});
