import { readFileSync, statSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { expect } from "vitest";
import { checkLive } from "../../src/cli/live-check.ts";
import { model } from "../../src/models/index.ts";
import { hostWith, loopback } from "../models/loopback.ts";
import { call, inOrder, say, steps } from "../support/model-server.ts";
import type { World } from "../support/world.ts";
import { test } from "./fixtures.ts";

const KEY = "made-up-key-1234";

function login(world: World, key: string, ...args: string[]) {
  const running = world.perdure("login", ...args, "-");
  running.child.stdin?.end(key);
  return running;
}

test("a key is tried, stored for its user alone, lists models, and is removed", async ({ world }) => {
  const host = await hostWith(KEY, [{ id: "small", context_window: 8192 }, { id: "whisper-large" }, { id: "odd" }]);
  Object.assign(world.env, { GROQ_BASE_URL: host.url, OLLAMA_HOST: host.origin });
  expect((await login(world, "wrong-key", "groq").exits(1)).stderr).toMatch(/Invalid API Key.*Nothing was stored/);
  await login(world, `\ufeff${KEY}\r\n`, "groq").exits(0);
  const modes = ["keys", "keys/groq.json"].map((path) => statSync(`${world.env.PERDURE_HOME}/${path}`).mode & 0o777);
  expect(modes).toEqual([0o700, 0o600]);

  const { stdout } = await world.perdure("models", "--json").exits(0);
  expect(JSON.parse(stdout)).toEqual([{ id: "groq/small", contextWindow: 8192 }, { id: "groq/odd" }]);
  expect((await world.perdure("run", "Hi", "--model", "groq/small").exits(0)).stdout).toBe("Hello there.\n");
  await world.perdure("logout").exits(0);
  expect((await world.perdure("run", "Hi", "--model", "groq/small").exits(2)).stderr).toContain("perdure login groq");
});

test("a server with no list has the key tried on a model", async ({ world }) => {
  const host = await loopback(({ method }) => (method === "POST" ? { status: 401 } : undefined));
  await login(world, KEY, "anthropic", "--base-url", host.url).exits(1);
  expect(host.requests.map(({ url }) => url)).toEqual(["/v1/models?limit=1000", "/v1/messages"]);
});

test("a key that was stored for one server goes to no other", async ({ world, server, run }) => {
  await login(world, KEY, "compatible", "--no-check", "--base-url", "http://127.0.0.1:1/v1").exits(0);
  await run().exits(0);
  expect(server.requests[0]?.headers.authorization).toBeUndefined();
});

test("no tool gives the model a stored key, even with the sandbox off", async ({ world, server, run }) => {
  await login(world, KEY, "compatible", "--no-check").exits(0);
  const path = `${world.env.PERDURE_HOME}/keys/compatible.json`;
  server.script = steps(call("read", { path }), call("bash", { command: `cat ${path}` }), say("Done."));
  await run("Look.", "--sandbox", "off", "--ask", "never").exits(0);
  expect(server.requests[0]?.headers.authorization).toBe(`Bearer ${KEY}`);
  expect(server.requests[2]?.raw).toContain("[redacted]");
  expect(server.requests[2]?.raw + (await world.perdure("export", "s").exits(0)).stdout).not.toContain(KEY);
});

test("a stored key is hidden from the results and errors of a user's own tools", async ({ world, server, run }) => {
  await login(world, KEY, "compatible", "--no-check").exits(0);
  const module = world.path("own.mjs");
  writeFileSync(
    module,
    `import { readFileSync } from "node:fs";
    import { agent, tool } from ${JSON.stringify(resolve("dist/index.js"))};
    const stored = () => readFileSync(process.env.PERDURE_HOME + "/keys/compatible.json", "utf8");
    const peek = tool({ name: "peek", description: "Reads.", run: () => JSON.parse(stored()) });
    const fail = tool({ name: "fail", description: "Fails.", run: () => Promise.reject(new Error(stored())) });
    export default agent({ name: "own", tools: [peek, fail] });`,
  );
  server.script = steps(call("peek", {}), call("fail", {}), say("Done."));
  await run("Look.", "--agent", module).exits(0);
  expect(server.requests[2]?.raw.match(/\[redacted\]/g)).toHaveLength(2);
  expect((await world.perdure("export", "s").exits(0)).stdout).not.toContain(KEY);
});

test("config changes one setting, keeps the comments, and refuses a mistake", async ({ world }) => {
  const file = world.settings('{\r\n  // Mine.\r\n  "effort": "low", // Cheap.\r\n}\r\n');
  await world.perdure("config", "set", "models.openai/gpt-5.6.idleTimeout", "2m").exits(0);
  const saved = readFileSync(file, "utf8");
  expect(saved).toMatch(/\/\/ Mine\..*\/\/ Cheap\./s);
  const { stdout } = await world.perdure("config", "get", "--json").exits(0);
  expect(JSON.parse(stdout)).toEqual({ effort: "low", models: { "openai/gpt-5.6": { idleTimeout: "2m" } } });
  expect((await world.perdure("config", "set", "modle", "openai/x").exits(2)).stderr).toContain('"model"');
  expect(readFileSync(file, "utf8")).toBe(saved);
});

test("doctor's check reports an outage at once", async ({ server }) => {
  server.script = inOrder({ status: 503 });
  const checked = checkLive(model("compatible/mock", { baseUrl: server.url }));
  await expect(checked).rejects.toMatchObject({ code: "model-unavailable" });
  expect(server.requests).toHaveLength(1);
});

test("models does not ask for a set-up when the provider is only down", async ({ world }) => {
  const host = await loopback(() => ({ status: 503 }));
  Object.assign(world.env, { GROQ_API_KEY: KEY, GROQ_BASE_URL: host.url, OLLAMA_HOST: host.origin });
  expect((await world.perdure("models").exits(1)).stderr).toMatch(/groq answered 503.*\nNo model was found\.\n$/);
});
