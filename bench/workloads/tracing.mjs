// What tracing adds to a step whose model and tool take no time, with the export to an endpoint in another process.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { agent, open, tool } from "../../dist/index.js";
import { telemetry } from "../../dist/observe/index.js";
import { scriptedModel } from "../../dist/testing/index.js";

const STEPS = 1000;
const ROUNDS = 7;

const ENDPOINT = `
  let bytes = 0;
  const server = require("node:http").createServer((request, response) => {
    if (request.method === "GET") return response.end(String(bytes));
    request.on("data", (chunk) => (bytes += chunk.length)).on("end", () => response.end());
  });
  server.listen(0, "127.0.0.1", () => console.log(server.address().port));`;

const stepper = agent({
  name: "stepper",
  limits: { steps: STEPS + 1 },
  tools: [tool({ name: "echo", description: "Gives its input back.", run: (input) => input })],
  model: scriptedModel(({ step }) => ({
    usage: { inputTokens: 100, outputTokens: 10, cost: 0.001 },
    ...(step < STEPS ? { calls: [{ name: "echo", input: { step } }] } : { text: "Done." }),
  })),
});

/** Milliseconds a step, up to the end of the last export. */
async function stepTime(store, traced) {
  const runtime = await open({ store });
  if (traced) telemetry(runtime);
  const start = performance.now();
  const { status } = await runtime.session(stepper, "bench").run("Go.");
  await runtime.close();
  if (status !== "completed") throw new Error(`The session ended as ${status}.`);
  return (performance.now() - start) / STEPS;
}

const median = (times) => times.sort((a, b) => a - b)[times.length >> 1];

const root = mkdtempSync(join(tmpdir(), "perdure-bench-"));
const endpoint = spawn(process.execPath, ["-e", ENDPOINT]);
try {
  const url = `http://127.0.0.1:${Number(await once(endpoint.stdout, "data"))}`;
  for (const name of Object.keys(process.env)) if (name.startsWith("OTEL_")) delete process.env[name];
  process.env.OTEL_EXPORTER_OTLP_ENDPOINT = url;
  const [plain, traced] = [[], []];
  // They take turns, so that a busy moment falls on both alike.
  for (let round = 0; round < ROUNDS; round++) {
    plain.push(await stepTime(join(root, `plain-${round}.db`), false));
    traced.push(await stepTime(join(root, `traced-${round}.db`), true));
  }
  const added = 100 * (median(traced) / median(plain) - 1);
  const bytes = Number(await (await fetch(url)).text()) / ROUNDS / STEPS;
  console.log(`a step (baseline)    ${median(plain).toFixed(3)} ms`);
  console.log(`a step with tracing  ${median(traced).toFixed(3)} ms  ${added.toFixed(1)}% more (target: under 10%)`);
  console.log(`received for a step  ${Math.round(bytes)} bytes`);
} finally {
  endpoint.kill();
  rmSync(root, { recursive: true, force: true });
}
