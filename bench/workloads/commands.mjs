// The coding agents' commands, against a model server on loopback that asks for 50 shell commands.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { BASELINE, BENCH, contenders, interleave, median, scratch, table, target } from "../arena.mjs";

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

let steps = 0;
let commandOf;
let exchanges = [];
const server = createServer(async (request, response) => {
  const exchange = { asked: performance.now(), bytes: (await buffer(request)).length };
  if (request.method !== "POST") return response.writeHead(404).end();
  const step = exchanges.push(exchange) - 1;
  const command = step < steps ? commandOf(step) : undefined;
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
for (const folder of [
  workspace,
  join(home, ".pi/agent"),
  join(home, ".codex"),
  join(home, ".perdure"),
  join(home, ".baseline"),
])
  mkdirSync(folder, { recursive: true });
execFileSync("git", ["init", "-q"], { cwd: workspace });
const provider = {
  baseUrl: url,
  api: "openai-completions",
  apiKey: "none",
  models: [{ id: "mock", contextWindow: 1e6 }],
};
writeFileSync(join(home, ".pi/agent/models.json"), JSON.stringify({ providers: { local: provider } }));
for (const folder of [".perdure", ".baseline"])
  writeFileSync(
    join(home, folder, "config.json"),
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
// Some builds of Node, such as conda-forge's, take three times as long to start as the one that a machine comes with.
const systemNode = ["/usr/local/bin/node", "/usr/bin/node"].find(existsSync) ?? process.execPath;
const versionOf = (node) => execFileSync(node, ["--version"], { encoding: "utf8" }).trim();
const PERDURE = [join(BENCH, "../dist/cli/perdure.cjs"), "run", "-", "--model", "compatible/mock", "--base-url", url];
const EARLIER = [`${BASELINE}/dist/cli/perdure.cjs`, ...PERDURE.slice(1)];
const COMMANDS = {
  baseline: () => [process.execPath, ...EARLIER],
  baselineOnSystem: () => [systemNode, ...EARLIER],
  perdure: () => [process.execPath, ...PERDURE],
  system: () => [systemNode, ...PERDURE],
  cold() {
    rmSync(join(home, ".perdure/compiled"), { recursive: true, force: true });
    return [systemNode, ...PERDURE];
  },
  pi: () => [process.execPath, installed(".bin/pi"), "--print", "--provider", "local", "--model", "mock"],
  codex: () => [codexBinary(), "exec", "--sandbox", "workspace-write", "-"],
};
const NAMES = {
  baseline: "The baseline build",
  baselineOnSystem: "The baseline build, on the system's Node",
  perdure: "Perdure, sandboxed",
  system: `Perdure, on the system's Node ${versionOf(systemNode)}`,
  cold: "Perdure, the first time after an install",
  pi: "pi, no sandbox",
  codex: "Codex's binary, sandboxed",
};
const RIVALS = rivals ? ["pi", "codex"] : [];

async function run(name, prompt, stepsWanted, command = (step) => `true ${step}`) {
  const [program, ...args] = COMMANDS[name]();
  const env = { PATH: process.env.PATH, HOME: home, PI_OFFLINE: "1", PI_TELEMETRY: "0" };
  if (name.startsWith("baseline")) env.PERDURE_HOME = join(home, ".baseline");
  steps = stepsWanted;
  commandOf = command;
  exchanges = [];
  const began = performance.now();
  const child = spawn(program, args, { cwd: workspace, env, stdio: ["pipe", "ignore", "pipe"], timeout: 120_000 });
  child.stdin.end(prompt);
  const [errors] = await Promise.all([buffer(child.stderr), once(child, "exit")]);
  if (exchanges.length !== steps + 1)
    throw new Error(`${name} made ${exchanges.length} requests:\n${errors.subarray(-1500)}`);
  const step = median(exchanges.slice(1).map(({ asked }, n) => asked - exchanges[n].asked));
  return { first: exchanges[0].asked - began, step, bytes: exchanges[0].bytes };
}

const starts = await interleave(
  ["cold", "system", ...(BASELINE ? ["baselineOnSystem"] : []), ...RIVALS],
  11,
  async (name) => {
    const { first, bytes } = await run(name, "Go.", 0);
    return { "first request ms": first, "first request KB": bytes / 1000 };
  },
);
table(starts, NAMES);
const results = await interleave(["perdure", ...(BASELINE ? ["baseline"] : []), ...RIVALS], 3, async (name) => ({
  "ms a step": (await run(name, "Go.", STEPS)).step,
  "ms a step, 100k tokens": (await run(name, "word ".repeat(80_000), STEPS)).step,
  // Perdure takes no snapshot for a command that it knows to write nothing, such as `true`.
  "ms a step that writes": (await run(name, "Go.", STEPS, (step) => `echo ${step} > written`)).step,
}));
server.close();
table(results, NAMES);

const against = (figure, ours, theirs) => ours[figure] / theirs?.[figure];
target("the first request, against Codex's binary", against("first request ms", starts.system, starts.codex), 1);
target("a shell step, against pi's", against("ms a step", results.perdure, results.pi), 1);
target(
  "a step with a 100,000-token prompt, against pi's",
  against("ms a step, 100k tokens", results.perdure, results.pi),
  1,
);
