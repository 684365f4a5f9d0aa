// 1,000 sessions at once on `perdure serve`, with a model that takes 200 ms. Then the same load, with the server killed.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { connect } from "../../dist/client/index.js";

const SESSIONS = 1000;
const MODEL_MS = 200;
const TOKEN = "a-token-for-the-benchmark";

const dist = (path) => new URL(`../../dist/${path}`, import.meta.url);
const root = mkdtempSync(join(tmpdir(), "perdure-bench-"));
const row = (name, figure, target = "") => console.log(`${name.padEnd(56)}${String(figure).padStart(10)}   ${target}`);

// The tool keeps the default recovery, so a call that the kill cuts short waits for a person and is not run again.
const AGENT = `
  import { appendFileSync } from "node:fs";
  import { agent, tool } from "${dist("index.js")}";
  const run = (_, ctx) => appendFileSync(process.env.EFFECTS, ctx.session.name + "\\n");
  export default agent({ name: "bench", tools: [tool({ name: "act", description: "Acts.", run })] });`;

/** Asks for one call, and then answers. It holds first requests until `together` are open, to prove that they are. */
async function startModel(together) {
  const model = { answered: 0, open: 0, mostOpen: 0 };
  let release;
  const gathered = new Promise((resolve) => {
    release = resolve;
  });
  const server = createServer({ keepAliveTimeout: 600_000 }, async (request, response) => {
    const { messages = [], tools = [] } = await json(request).catch(() => ({}));
    model.mostOpen = Math.max(model.mostOpen, ++model.open);
    if (model.open >= together) release();
    await gathered;
    await sleep(MODEL_MS);
    const last = messages.some(({ role }) => role === "tool");
    const name = tools.some((tool) => tool.function.name === "act") ? "act" : "todo";
    const call = { index: 0, id: "call_1", type: "function", function: { name, arguments: '{"items":[]}' } };
    const delta = last ? { content: "Done." } : { tool_calls: [call] };
    const choices = [{ index: 0, delta, finish_reason: last ? "stop" : "tool_calls" }];
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(`data: ${JSON.stringify({ choices })}\n\ndata: [DONE]\n\n`);
    model.open--;
    if (last) model.answered++;
  });
  await once(server.listen({ port: 0, host: "127.0.0.1", backlog: 4096 }).unref(), "listening");
  return Object.assign(model, { url: `http://127.0.0.1:${server.address().port}/v1` });
}

const started = [];

async function serve(name, model, flags = []) {
  const env = {
    ...process.env,
    PERDURE_HOME: join(root, name),
    PERDURE_TOKEN: TOKEN,
    EFFECTS: join(root, `${name}.txt`),
  };
  const args = ["serve", "--port", "0", "--json", "--model", "compatible/bench", "--base-url", model.url, ...flags];
  const options = { cwd: mkdtempSync(join(root, "workspace-")), env, stdio: ["ignore", "pipe", "inherit"] };
  const child = spawn(process.execPath, [fileURLToPath(dist("cli/main.js")), ...args], options);
  started.push(child);
  const { url } = JSON.parse(await once(child.stdout, "data"));
  return { child, client: connect({ url, token: TOKEN, retries: 0 }) };
}

/** The peak where the kernel keeps it, and else the present size. */
function megabytes({ pid }) {
  const status = `/proc/${pid}/status`;
  const kilobytes = existsSync(status)
    ? /VmHWM:\s*(\d+)/.exec(readFileSync(status, "utf8"))[1]
    : execFileSync("ps", ["-o", "rss=", "-p", String(pid)], { encoding: "utf8" });
  return `${Math.round(kilobytes / 1024)} MB`;
}

const names = Array.from({ length: SESSIONS }, (_, number) => `s${number}`);

async function atOnce(label) {
  const model = await startModel(SESSIONS);
  const { child, client } = await serve(label, model);
  const idle = megabytes(child);
  const start = performance.now();
  const results = await Promise.all(names.map((name) => client.session(name).run("Go.")));
  const seconds = (performance.now() - start) / 1000;
  if (results.some(({ text }) => text !== "Done.")) throw new Error("A session did not finish.");
  row(`${label}: baseline, memory with no session`, idle);
  row(`${label}: model requests open at once`, model.mostOpen, `target: ${SESSIONS}`);
  row(`${label}: peak memory`, megabytes(child), "target: under 500 MB");
  row(`${label}: two steps in every session`, `${seconds.toFixed(1)} s`);
  child.kill("SIGKILL");
}

async function killed(flags) {
  const model = await startModel(0);
  const first = await serve("killed", model, flags);
  const acknowledged = [];
  const queue = names.values();
  const sender = async () => {
    for (const name of queue) {
      await first.client.session(name).send("Go.");
      acknowledged.push(name);
      if (acknowledged.length >= SESSIONS * 0.9) first.child.kill("SIGKILL");
    }
  };
  await Promise.allSettled([once(first.child, "exit"), ...Array.from({ length: 100 }, sender)]);
  const unfinished = acknowledged.length - model.answered;

  const { client } = await serve("killed", model, flags);
  const results = await Promise.all(
    acknowledged.map((name) =>
      client
        .session(name)
        .result()
        .catch(() => ({})),
    ),
  );
  const asking = results.filter(({ waiting }) => waiting?.[0]?.kind === "unknown-outcome").length;
  const done = results.filter(({ text }) => text === "Done.").length;
  const effects = readFileSync(join(root, "killed.txt"), "utf8").trim().split("\n");
  const [lost, repeated] = [acknowledged.length - done - asking, effects.length - new Set(effects).size];
  row("Killed: messages acknowledged", acknowledged.length);
  row("Killed: of those, unfinished at the kill", unfinished);
  row("Killed: calls cut short, which wait for a person", asking);
  row("Killed: acknowledged messages lost", lost, "target: 0");
  row("Killed: effects repeated", repeated, "target: 0");
  if (lost || repeated) process.exitCode = 1;
}

try {
  writeFileSync(join(root, "agent.mjs"), AGENT);
  await atOnce("The coding agent");
  await killed(["--agent", join(root, "agent.mjs")]);
} finally {
  for (const child of started) child.kill("SIGKILL");
  rmSync(root, { recursive: true, force: true, maxRetries: 5 });
}
process.exit();
