import { expect } from "vitest";
import { agentWith, test } from "../cli/fixtures.ts";
import { call, say, steps } from "../support/model-server.ts";
import { until } from "../support/world.ts";
import { plain, startCollector } from "./collector.ts";

const ACT = 'run: () => "private result"';

test("one trace holds across a crash and nested children, and is the same when sent afterwards", async ({
  world,
  server,
  run,
}) => {
  const collector = await startCollector();
  // Spans that a timer sent just before the crash would be sent again.
  Object.assign(world.env, collector.env, { OTEL_BSP_SCHEDULE_DELAY: "600000" });
  const module = world.module(`
    import { existsSync, writeFileSync } from "node:fs";
    import { agent, tool } from "perdure";
    const die = tool({ name: "act", description: "", recovery: "retry", run() {
      if (existsSync("died")) return "ok";
      writeFileSync("died", "");
      process.kill(process.pid, "SIGKILL");
    } });
    const above = (name, below) => agent({ name, tools: [
      tool({ name: "act", description: "", recovery: "replay", run: async (_, ctx) => (await ctx.spawn(below, "Go.")).text }),
    ] });
    export default above("top", above("middle", agent({ name: "leaf", tools: [die] })));`);
  server.script = steps(call("act"), say("Done."));
  expect((await run("Go.", "--agent", module)).signal).toBe("SIGKILL");
  await world.perdure("resume", "s").exits(0);

  const spans = collector.spans();
  const byId = new Map(spans.map((span) => [span.spanId, span]));
  const path = (id?: string): string[] =>
    id ? [...path(byId.get(id)?.parentSpanId), byId.get(id)?.name ?? "missing"] : [];
  expect(byId.size).toBe(spans.length);
  expect(new Set(spans.map(({ traceId }) => traceId)).size).toBe(1);
  expect(spans.map(({ spanId }) => path(spanId)[0])).toEqual(spans.map(() => "invoke_agent top"));
  expect(spans.filter(({ name }) => name === "chat mock")).toHaveLength(6);
  const crashed = spans.find(({ name, attributes }) => name === "crash" && attributes["gen_ai.agent.name"] === "leaf");
  expect(path(crashed?.spanId).filter((name) => name.startsWith("invoke"))).toHaveLength(3);
  expect(crashed?.status.code).toBe(2);

  collector.posts.length = 0;
  await world.perdure("trace", "s").exits(0);
  expect(new Map(collector.spans().map((span) => [span.spanId, span]))).toEqual(byId);
  expect(collector.metrics()).toEqual([]);
});

test("spans and metrics follow the conventions, and hold content only if asked", async ({ world, server, run }) => {
  const collector = await startCollector();
  Object.assign(world.env, collector.env, { OTEL_SERVICE_NAME: "shop", OTEL_EXPORTER_OTLP_HEADERS: "x-team=blue" });
  server.script = steps(call("act", { note: "private input" }), say("private answer"));
  const { json } = await run("private prompt", ...agentWith(world, ACT), "--json").exits(0);

  expect(collector.text()).not.toContain("private");
  expect(collector.text()).toContain('"shop"');
  expect(collector.posts[0]?.headers["x-team"]).toBe("blue");
  expect(collector.spans().map(({ name }) => name)).toEqual([
    "chat mock",
    "execute_tool act",
    "chat mock",
    "invoke_agent own",
  ]);
  expect(collector.spans()[0]?.attributes).toMatchObject({
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "compatible",
    "gen_ai.usage.input_tokens": server.requests[0]?.tokens,
  });
  expect(collector.spans().at(-1)?.attributes).toMatchObject({ "gen_ai.provider.name": "compatible" });
  const { dataPoints } = collector.metrics().find(({ name }) => name === "gen_ai.client.token.usage").histogram;
  expect(plain(dataPoints[0].attributes)["gen_ai.token.type"]).toBe("input");
  expect(dataPoints[0]).toMatchObject({ count: 2, sum: json.usage.inputTokens });

  await world.perdure("trace", "--since", "1d", "--content").exits(0);
  for (const part of ["prompt", "input", "result", "answer"]) expect(collector.text()).toContain(`private ${part}`);
});

test("an endpoint that refuses harms no run, and gets what it missed once, in protobuf by default", async ({
  world,
  run,
}) => {
  const collector = await startCollector();
  world.env.OTEL_EXPORTER_OTLP_ENDPOINT = collector.env.OTEL_EXPORTER_OTLP_ENDPOINT;
  collector.status = 401;
  expect((await run("One.", ...agentWith(world, ACT)).exits(0)).stderr).toContain("status 401");
  await world.perdure("trace", "s").exits(1);
  collector.status = 200;
  await run("Two.").exits(0);
  await run("Three.").exits(0);
  expect(collector.posts[0]?.headers["content-type"]).toBe("application/x-protobuf");
  expect(collector.text().match(/invoke_agent own/g)).toHaveLength(3);
});

test("a protocol that is not spoken is named, and stops only the command that needs it", async ({ world, run }) => {
  const collector = await startCollector();
  Object.assign(world.env, collector.env, { OTEL_EXPORTER_OTLP_PROTOCOL: "grpc" });
  expect((await run().exits(0)).stderr).toContain("OTEL_EXPORTER_OTLP_PROTOCOL must be");
  await world.perdure("trace", "s").exits(2);
  expect(collector.posts).toEqual([]);
});

test("a server sends spans while it runs", async ({ world, server }) => {
  const collector = await startCollector();
  Object.assign(world.env, collector.env, { OTEL_BSP_SCHEDULE_DELAY: "20" });
  const serving = world.perdure(
    "serve",
    "--port",
    "0",
    "--json",
    "--model",
    "compatible/mock",
    "--base-url",
    server.url,
  );
  const { url, token } = await until(() => serving.output.stdout.endsWith("\n") && JSON.parse(serving.output.stdout));
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  await fetch(`${url}/v1/sessions/s/messages`, { method: "POST", headers, body: '{ "text": "Hello." }' });
  await until(() => collector.spans().length === 2);
  expect(collector.spans().map(({ name }) => name)).toEqual(["chat mock", "invoke_agent coding"]);
});
