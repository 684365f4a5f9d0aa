import { expect } from "vitest";
import { test } from "../../cli/fixtures.ts";
import { call, say, steps } from "../../support/model-server.ts";
import { until } from "../../support/world.ts";

test("a script goes on after kill -9, in another time zone, and repeats no effect", async ({ world, server, run }) => {
  const module = world.module(`
    import { appendFileSync, existsSync, writeFileSync } from "node:fs";
    import { agent, codeMode, tool } from "perdure";
    const mark = tool({ name: "mark", description: "", run: ({ word }) => appendFileSync("effects", word + "\\n") });
    const hang = () => new Promise(() => { writeFileSync("hung", ""); setInterval(() => {}, 1000); });
    const slow = tool({ name: "slow", description: "", readOnly: true, run: () => existsSync("hung") || hang() });
    export default agent({ name: "own", ...codeMode({ tools: [mark, slow] }) });`);
  const code = `
    const word = new Date() + " " + Math.random();
    await tools.mark({ word }); await tools.slow(); await tools.mark({ word });
    return word`;
  server.script = steps(call("run_code", { code }), say("Done."));
  const first = run("Go.", "--agent", module);
  await until(() => world.exists("hung"));
  await first.kill();
  world.env.TZ = "Asia/Tokyo";
  await world.perdure("resume", "s").exits(0);
  const word = server.requests.at(-1)?.results[0];
  expect(world.read("effects")).toBe(`${word}\n${word}\n`);
});

test("the setting lets the coding agent script its tools, under the user's rules", async ({ world, server, run }) => {
  world.settings({ codeMode: true, permissions: { ask: ["write(**/b.txt)"] } });
  const code = "for (const name of ['a', 'b']) await tools.write({ path: name + '.txt', content: name })";
  server.script = steps(call("find_tools", { query: "write" }), call("run_code", { code }), say("Done."));
  await run("Go.", "--sandbox", "off").exits(3);
  expect(server.requests[1]?.results[0]).toMatch(/^write\(input: \{.*path: string/m);
  expect([world.exists("a.txt"), world.exists("b.txt")]).toEqual([true, false]);
  await world.perdure("approve", "s").exits(0);
  expect(world.read("b.txt")).toBe("b");
});
