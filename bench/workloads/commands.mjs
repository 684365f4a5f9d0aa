// The coding agents' commands, against a model server on loopback that asks for 50 shell commands.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { BENCH, contenders, interleave, median, scratch, table, target } from "../arena.mjs";

const STEPS = 50;
const rivals = contenders().includes("ai");

// The rivals get a network with only loopback, so nothing that they try can leave the machine.
if (rivals && !process.env.ISOLATED) {
  const flags = ["--die-with-parent", "--unshare-net", "--cap-add", "ALL", "--dev-bind", "/", "/"];
  const env = { ...process.env, ISOLATED: "1" };
  process.exit(
    spawnSync("bwrap", [...flags, process.execPath, ...process.argv.slice(1)], { stdio: "inherit", env }).status ?? 1,
  );
}

let exchanges = [];
const server = createServer(async (request, response) => {
  const exchange = { asked: performance.now(), bytes: (await buffer(request)).length };
  if (request.method !== "POST") return response.writeHead(404).end();
  const step = exchanges.push(exchange) - 1;
  const command = step < STEPS ? `true ${step}` : undefined;
  const events = request.url.endsWith("/responses") ? responses(command, step) : chat(command, step);
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(
    events.map((event) => `data: ${typeof event === "string" ? event : JSON.stringify(event)}\n\n`).join(""),
  );
});
await once(server.listen(0, "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${server.address().port}/v1`;

function chat(command, step) {
  const call = {
    index: 0,
    id: `call_${step}`,
    type: "function",
    function: { name: "bash", arguments: JSON.stringify({ command }) },
  };
  const delta = command ? { role: "assistant", tool_calls: [call] } : { role: "assistant", content: "Done." };
  return [{ choices: [{ index: 0, delta, finish_reason: command ? "tool_calls" : "stop" }] }, "[DONE]"];
}

function responses(cmd, step) {
  const item = cmd
    ? {
        type: "function_call",
        call_id: `call_${step}`,
        name: "exec_command",
        arguments: JSON.stringify({ cmd, login: false }),
      }
    : { type: "message", role: "assistant", content: [{ type: "output_text", text: "Done." }] };
  return [
    { type: "response.output_item.done", item },
    { type: "response.completed", response: { id: `resp_${step}` } },
  ];
}

const root = scratch();
const [home, workspace] = ["home", "workspace"].map((name) => join(root, name));
for (const folder of [workspace, join(home, ".pi/agent"), join(home, ".codex"), join(home, ".perdure")])
  mkdirSync(folder, { recursive: true });
execFileSync("git", ["init", "-q"], { cwd: workspace });
const provider = {
  baseUrl: url,
  api: "openai-completions",
  apiKey: "none",
  models: [{ id: "mock", contextWindow: 1e6 }],
};
writeFileSync(join(home, ".pi/agent/models.json"), JSON.stringify({ providers: { local: provider } }));
writeFileSync(
  join(home, ".perdure/config.json"),
  JSON.stringify({ models: { "compatible/mock": { contextWindow: 1e6 } } }),
);
writeFileSync(
  join(home, ".codex/config.toml"),
  `model = "mock"\nmodel_provider = "local"\ncheck_for_update_on_startup = false\n[analytics]\nenabled = false
[model_providers.local]\nname = "local"\nbase_url = "${url}"\nwire_api = "responses"\n`,
);

const installed = (path) => join(BENCH, "node_modules", path);
function codexBinary() {
  const vendor = installed(`@openai/codex-${process.platform}-${process.arch}/vendor`);
  return readdirSync(vendor, { recursive: true })
    .map((name) => join(vendor, name))
    .find((path) => /\/(bin|codex)\/codex$/.test(path));
}
const COMMANDS = {
  perdure: () => [
    process.execPath,
    join(BENCH, "../dist/cli/main.js"),
    "run",
    "-",
    "--model",
    "compatible/mock",
    "--base-url",
    url,
  ],
  pi: () => [process.execPath, installed(".bin/pi"), "--print", "--provider", "local", "--model", "mock"],
  codex: () => [codexBinary(), "exec", "--sandbox", "workspace-write", "-"],
};
const NAMES = { perdure: "Perdure, sandboxed", pi: "pi, no sandbox", codex: "Codex's binary, sandboxed" };
const names = Object.keys(COMMANDS).filter(
  (name) => name === "perdure" || (rivals && existsSync(installed(".bin/pi"))),
);

async function run(name, prompt) {
  const [program, ...args] = COMMANDS[name]();
  const env = { PATH: process.env.PATH, HOME: home, PI_OFFLINE: "1", PI_TELEMETRY: "0" };
  exchanges = [];
  const began = performance.now();
  const child = spawn(program, args, { cwd: workspace, env, stdio: ["pipe", "ignore", "pipe"], timeout: 120_000 });
  child.stdin.end(prompt);
  const [errors] = await Promise.all([buffer(child.stderr), once(child, "exit")]);
  if (exchanges.length !== STEPS + 1)
    throw new Error(`${name} made ${exchanges.length} requests:\n${errors.subarray(-1500)}`);
  const step = median(exchanges.slice(1).map(({ asked }, n) => asked - exchanges[n].asked));
  return { first: exchanges[0].asked - began, step, bytes: exchanges[0].bytes };
}

const results = await interleave(names, 5, async (name) => {
  const short = await run(name, "Go.");
  const long = await run(name, "word ".repeat(80_000));
  return {
    "first request ms": short.first,
    "first request KB": short.bytes / 1000,
    "ms a step": short.step,
    "ms a step, 100k tokens": long.step,
  };
});
server.close();
table(results, NAMES);

const { perdure, pi, codex } = results;
target("the first request, against Codex's binary", perdure["first request ms"] / codex?.["first request ms"], 1);
target("a shell step, against pi's", perdure["ms a step"] / pi?.["ms a step"], 1);
target(
  "a step with a 100,000-token prompt, against pi's",
  perdure["ms a step, 100k tokens"] / pi?.["ms a step, 100k tokens"],
  1,
);
