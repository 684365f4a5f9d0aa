import { expect } from "vitest";
import { test } from "./fixtures.ts";

test("check explains the verdict on each part of a command, and runs none", async ({ world }) => {
  world.settings({ permissions: { allow: ["bash(git *)"], ask: ["bash(git commit *)"], deny: ["read(*.pem)"] } });
  const { stdout } = await world.perdure("permissions", "check", "touch a; git add . && git commit -m a").exits(0);
  expect(stdout.split("\n")).toEqual([
    expect.stringMatching(/^ask: The rule bash\(git commit \*\)/),
    expect.stringMatching(/- +touch a +No rule/),
    expect.stringMatching(/allow +git add \. +The rule bash\(git \*\)/),
    expect.stringMatching(/ask +git commit -m a/),
    "Approving it for the session grants: bash(git commit *)",
    "",
  ]);
  expect(world.exists("a")).toBe(false);
  const path = await world.perdure("permissions", "check", "--tool", "read", "--json", "keys/a.pem").exits(0);
  expect(path.json).toMatchObject({ verdict: "deny", parts: [{ part: "keys/a.pem", verdict: "deny" }] });
});

test("trust shows what it lets in, and can be taken back", async ({ world }) => {
  world.write(".perdure/config.json", '{ "permissions": { "allow": ["bash(make *)"], "deny": ["bash(rm *)"] } }');
  const rules = () => world.perdure("permissions", "--json").exits(0);
  expect((await world.perdure("trust", "--show").exits(0)).stdout).toMatch(/not trusted.*\n.*bash\(make \*\)/);
  const before = await rules();
  expect(before.json).toEqual({ deny: ["bash(rm *)"], when: "needed" });
  expect(before.stderr).toMatch(/permissions\.allow.*perdure trust/);

  expect((await world.perdure("trust").exits(0)).stdout).toMatch(/is trusted.*\n.*bash\(make \*\)/);
  expect(await rules()).toMatchObject({ json: { allow: ["bash(make *)"] }, stderr: "" });
  expect((await world.perdure("trust", "--revoke", "--json").exits(0)).json.state).toBe("untrusted");
});

test("a broken .mcp.json is not trusted, and stops nothing else", async ({ world }) => {
  world.write(".mcp.json", "{\n broken");
  expect((await world.perdure("trust").exits(2)).stderr).toMatch(/\.mcp\.json:2/);
  await world.perdure("permissions").exits(0);
});

test("a grant outlasts its process, but reaches neither a fork nor a command that leaves the sandbox", async ({
  world,
}) => {
  world.settings({ permissions: { ask: ["bash(touch *)"] } });
  const module = world.module(`
    import { codingAgent } from "perdure/coding";
    import { scriptedModel } from "perdure/testing";
    const inputs = [{ command: "touch a" }, , { command: "env touch b" }, { command: "touch c", outside: "To see." }];
    const reply = ({ step }) => (inputs[step] ? { calls: [{ name: "bash", input: inputs[step] }] } : { text: "Done." });
    export default codingAgent({ model: scriptedModel(reply) });
  `);
  const run = (session: string) => world.perdure("run", "Go.", "--session", session, "--agent", module, "--json");
  expect((await run("s").exits(3)).json.waiting).toMatchObject([{ rules: ["bash(touch *)"] }]);
  await world.perdure("approve", "s", "--for-session").exits(0);
  await world.perdure("fork", "s", "copy").exits(0);
  expect((await run("copy").exits(3)).json.waiting).toMatchObject([{ input: { command: "env touch b" } }]);
  expect((await run("s").exits(3)).json.waiting).toMatchObject([{ rules: ["outside(touch c)"] }]);
  expect(["a", "b", "c"].map((name) => world.exists(name))).toEqual([true, true, false]);
});

test("a rule for a tool that the agent lacks is warned of", async ({ world, run }) => {
  world.settings({ permissions: { deny: ["bsh(rm *)", "Bash(rm *)", "outside", "mcp__files__*"], ask: ["edit(a)"] } });
  const { stderr } = await run().exits(0);
  expect(stderr.match(/The rule .* has no effect/g)).toEqual(["The rule bsh(rm *) has no effect"]);
});
