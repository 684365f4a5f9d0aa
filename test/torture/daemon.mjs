// The daemon under torture. People work through the shipped command alone, while the daemon is killed under them.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as pause } from "node:timers/promises";
import { effectsOf, inLedger } from "./agents.mjs";

export const COMMAND = join(import.meta.dirname, "../../dist/cli/perdure.cjs");
const STUCK_MS = 180_000;
const KEY = "torture-key";

/** Has the coding agent make each of a job's effects with a command. Only after one that was cut short does it look in the ledger. */
async function startModel() {
  const server = createServer(async (request, response) => {
    const { messages } = await json(request).catch(() => ({}));
    if (!messages || request.headers.authorization !== `Bearer ${KEY}`) return response.writeHead(401).end();
    const step = messages.filter(({ role }) => role === "assistant").length;
    const effects = effectsOf(/JOB (\S+) END/.exec(JSON.stringify(messages))[1]);
    const last = /echo (\S+)/.exec(
      messages.findLast(({ tool_calls }) => tool_calls)?.tool_calls[0].function.arguments,
    )?.[1];
    const isPaid = !last || /^paid$/m.test(messages.findLast(({ role }) => role === "tool").content) || inLedger(last);
    const id = isPaid ? effects[effects.indexOf(last) + 1] : last;
    const bash = {
      name: "bash",
      arguments: JSON.stringify({ command: `echo ${id} >> ledger; sleep 0.05; echo paid` }),
    };
    const delta = id ? { tool_calls: [{ index: 0, id: `call_${step}`, function: bash }] } : { content: "Done." };
    const chunk = { choices: [{ index: 0, delta, finish_reason: id ? "tool_calls" : "stop" }] };
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server;
}

/**
 * One person gives the coding agent jobs, which run in the daemon's own process with a key that only its memory holds.
 * Another gives them to a module, which has a process of its own. `outcomeOf` looks in the ledger.
 */
export async function tortureDaemon({ store, home, acknowledged }, { kills, counts, nextJob, outcomeOf }) {
  const model = await startModel();
  const env = { ...process.env, PERDURE_HOME: join(home, "home"), PERDURE_STORE: store, PERDURE_API_KEY: KEY };
  const options = { env, cwd: dirname(process.env.LEDGER), timeout: STUCK_MS, killSignal: "SIGKILL" };
  /** Gives the last line that the command printed. */
  const perdure = (...args) =>
    new Promise((resolve, reject) =>
      execFile(process.execPath, [COMMAND, ...args, "--json"], options, (error, stdout) => {
        if (error?.killed || !stdout) reject(new Error(`This is stuck or broke: ${args.join(" ")}`, { cause: error }));
        else resolve(JSON.parse(stdout.trim().split("\n").at(-1)));
      }),
    );
  // A command gives up on a daemon that is killed five times in a row.
  const gaveUp = (result) => result.error?.code === "daemon-lost";

  async function work(job, flags) {
    const sent = await perdure("run", `JOB ${job} END`, "--background", "--session", job, ...flags);
    if (gaveUp(sent)) return;
    assert.equal(sent.type, "recorded", JSON.stringify(sent));
    acknowledged.add(job);
    for (let result = { waiting: [] }, asked = 0; result.status !== "completed"; asked++) {
      const approval = result.waiting?.find(({ kind }) => kind === "approval");
      const unknown = result.waiting?.find(({ kind }) => kind === "unknown-outcome");
      if (approval) counts.approvals++;
      if (approval) result = await perdure("approve", job, approval.id);
      else if (unknown) result = await perdure("resolve", job, unknown.id, `--${await outcomeOf(job, unknown)}`);
      else result = await perdure("wait", job);
      const goesOn = gaveUp(result) || ["completed", "waiting"].includes(result.status);
      assert.ok(goesOn && asked < 100, `${job} cannot continue: ${JSON.stringify(result)}`);
    }
  }

  let left = kills;
  /** Most kills follow an effect, so that they land in the work however busy the machine is. */
  async function killer() {
    while (left > 0) {
      const { pid } = await perdure("daemon", "status");
      if (!pid) continue;
      const before = readFileSync(process.env.LEDGER, "utf8");
      const deadline = Date.now() + Math.random() * 8000;
      while (Date.now() < deadline && readFileSync(process.env.LEDGER, "utf8") === before) await pause(5);
      await pause(Math.random() * 100);
      process.kill(pid, "SIGKILL");
      left--;
      counts.kills++;
      counts.ofTheDaemon++;
    }
  }
  async function person(name, flagsOf) {
    for (let n = 0; left > 0; n++) await work(name(), flagsOf(n));
  }
  const coding = ["-m", "compatible/mock", "--base-url", `http://127.0.0.1:${model.address().port}/v1`];
  try {
    await Promise.all([
      killer(),
      person(
        () => `coding-${counts.jobs++}`,
        (n) => [...coding, "--ask", n % 2 ? "never" : "always"],
      ),
      person(nextJob, () => ["--agent", join(import.meta.dirname, "agents.mjs")]),
    ]);
  } finally {
    left = 0;
    await perdure("daemon", "stop");
    model.close();
  }
}
