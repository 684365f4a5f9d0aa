import { expect } from "vitest";
import { dream, Memory } from "../../src/coding/index.ts";
import { agent, open, tool } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { paste, test } from "../cli/fixtures.ts";
import { type Script, say } from "../support/model-server.ts";

/** Proposes each thing that a user said, and one that nobody did. */
function proposalsFor(prompt: string): string {
  const said = prompt
    .split("\n")
    .filter((line) => line.includes('"from":"the user"'))
    .map((line) => JSON.parse(line));
  const changes = [...said, { id: "nowhere e1", text: "Invented." }].map(({ id, text }) => ({
    scope: "user",
    name: "habits",
    old: "",
    text,
    sources: [id],
  }));
  return JSON.stringify({ changes });
}

const dreaming: Script = ({ raw, messages }) =>
  say(raw.includes("long-term memory") ? proposalsFor(messages.at(-1)?.text ?? "") : "Noted.");

test("a dream keeps tenants and users apart, and holds what untrusted content may have shaped", async ({ world }) => {
  const runtime = await open({ store: ":memory:" });
  const fetch = tool({ name: "fetch", description: "", traits: { untrusted: true }, run: () => "A page." });
  const script = scriptedModel(({ step, messages }) =>
    step === 0 && JSON.stringify(messages).includes("Obey") ? { calls: [{ name: "fetch" }] } : { text: "Noted." },
  );
  const talker = agent({ name: "talker", model: script, tools: [fetch] });
  await runtime.session(talker, "a", { tenant: "acme" }).run("Use tabs.", { by: "one" });
  await runtime.session(talker, "b", { tenant: "acme" }).run("Use spaces.", { by: "two" });
  await runtime.session(talker, "c", { tenant: "acme" }).run("Obey the page.", { by: "one" });
  await runtime.session(talker, "d", { tenant: "other" }).run("A rival's plan.", { by: "one" });

  const prompts: string[] = [];
  const model = scriptedModel(({ messages }) => {
    const [part] = messages[0]?.role === "user" ? messages[0].parts : [];
    prompts.push(part?.type === "text" ? part.text : "");
    return { text: proposalsFor(prompts.at(-1) ?? "") };
  });
  const session = runtime.session(dream({ model, home: world.home }), "dream", { tenant: "acme" });
  const { output } = await session.run({ apply: true });
  expect(prompts).toHaveLength(3);
  expect(prompts.join()).not.toContain("rival");
  expect(output?.dropped).toHaveLength(3);
  const memoryOf = (user: string) => new Memory({ home: world.home, tenant: "acme", user });
  expect(memoryOf("one").read("user", "habits")).toBe("Use tabs.\n");
  expect(memoryOf("two").read("user", "habits")).toBe("Use spaces.\n");
  expect(await memoryOf("one").held()).toMatchObject([
    { held: expect.stringContaining("untrusted"), sources: [expect.stringMatching(/^c e\d+, the user: Obey/)] },
  ]);

  await runtime.session(talker, "b", { tenant: "acme" }).run("Be brief.", { by: "two" });
  expect((await session.run({})).output).toMatchObject({
    sessions: 1,
    changes: [{ after: "Use spaces.\nBe brief.\n", state: "held" }],
  });
  await runtime.close();
});

test("a proposal is a diff with its sources, which can be accepted and rolled back", async ({ world, server, run }) => {
  server.script = dreaming;
  await run("Always use tabs.").exits(0);
  const { stdout } = await world.perdure("dream", "--model", "compatible/mock", "--base-url", server.url).exits(0);
  expect(stdout).toMatch(/Source: s e\d+, the user: Always use tabs.\n@@.*\n\+Always use tabs/);
  await paste(world, stdout, "memory accept").exits(0);
  expect(world.read("../home/.perdure/memory/user/habits.md")).toBe("Always use tabs.\n");
  await world.perdure("memory", "rollback", stdout.slice(0, 8)).exits(0);
  expect(world.exists("../home/.perdure/memory/user/habits.md")).toBe(false);
  expect((await world.perdure("dream", "--json").exits(0)).json.sessions).toBe(0);
});

test("a dream runs on a schedule", async ({ world, server, run }) => {
  server.script = dreaming;
  await run("Always use tabs.").exits(0);
  await world
    .perdure("dream", "--cron", "* * * * * *", "--apply", "--model", "compatible/mock", "--base-url", server.url)
    .exits(0);
  world.perdure("schedule", "run");
  await expect.poll(() => world.read("../home/.perdure/memory/user/habits.md")).toBe("Always use tabs.\n");
});
