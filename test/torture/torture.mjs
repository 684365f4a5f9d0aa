// `npm run torture [-- kills [kind]]`: kills real processes at random moments, and fills the disk under them. After each round,
// every acknowledged job must finish, with each of its effects in the ledger once and its hash chain whole.
import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as pause } from "node:timers/promises";
import { open } from "../../dist/index.js";
import worker, { effectsOf, inLedger, JOBS } from "./agents.mjs";
import { COMMAND, tortureDaemon } from "./daemon.mjs";
import { auditMerges, setUpMerges } from "./merges.mjs";

const here = import.meta.dirname;
const KINDS = ["library", "disk", "server", "chat", "merges", "daemon"];
const KILLS_PER_ROUND = 25;
/** A little more than a job logs, so that the work left over stays small. */
const MOST_EVENTS = 80;
const IDLE_MS = 250;
const DISK_BYTES = 48 * 2 ** 20;
const wanted = Number(process.argv[2] ?? 500);
const only = process.argv[3];
assert.ok(!only || KINDS.includes(only), `Choose a kind of round from: ${KINDS.join(", ")}`);

// The disk that gets filled is a small one of our own, which only bubblewrap can give an ordinary user.
if (!process.env.SMALL_DISK) {
  const disk = mkdtempSync(join(tmpdir(), "perdure-torture-"));
  const mounts = ["--die-with-parent", "--dev-bind", "/", "/", "--size", `${DISK_BYTES}`, "--tmpfs", disk];
  const env = { ...process.env, SMALL_DISK: disk };
  const { status, error } = spawnSync("bwrap", [...mounts, process.execPath, ...process.argv.slice(1)], {
    stdio: "inherit",
    env,
  });
  if (error) console.error("The torture test needs bubblewrap. Run: npm start -- doctor");
  rmSync(disk, { recursive: true });
  process.exit(status ?? 1);
}

const counts = {
  kills: 0,
  ofTheServer: 0,
  ofTheChat: 0,
  ofTheDaemon: 0,
  ofWriters: 0,
  merges: 0,
  approvals: 0,
  turnsCutShort: 0,
  fullDisks: 0,
  jobs: 0,
  effects: 0,
  lostAttempts: 0,
  askedAPerson: 0,
  compactions: 0,
};
const nextJob = () => `${JOBS[counts.jobs % JOBS.length]}-${counts.jobs++}`;

const upTo = (most) => Math.floor(Math.random() * most);

async function kill(child, exited, within) {
  await pause(upTo(within));
  const killed = child.kill("SIGKILL");
  await exited;
  return killed;
}

/** The moment is counted in events and not in time, so that kills land in the work however busy the machine is. */
async function tortureProgram(args, { acknowledged, meanwhile, idleMs = IDLE_MS }) {
  const child = spawn(process.execPath, args, { stdio: ["ignore", "pipe", "ignore"] });
  const exited = once(child, "close");
  await new Promise((moment) => {
    let left = upTo(MOST_EVENTS);
    let idle = setTimeout(moment, 20_000).unref();
    exited.then(moment);
    createInterface(child.stdout).on("line", (line) => {
      if (line !== "+") acknowledged.add(line);
      if (left-- === 0) moment();
      clearTimeout(idle);
      idle = setTimeout(moment, idleMs).unref();
    });
  });
  meanwhile?.();
  if (await kill(child, exited, meanwhile ? 60 : 8)) counts.kills++;
}

const tortureLibrary = ({ store, acknowledged }, meanwhile) =>
  tortureProgram([join(here, "victim.mjs"), store, nextJob()], { acknowledged, meanwhile });

async function mergesRound({ home }) {
  setUpMerges(home);
  const before = counts.kills;
  for (let n = 0; n < KILLS_PER_ROUND; n++) await tortureProgram([join(here, "merges.mjs"), home], { idleMs: 20_000 });
  assert.equal(counts.kills - before, KILLS_PER_ROUND, "A process ended by itself.");
  counts.ofWriters += KILLS_PER_ROUND;
  counts.merges += await auditMerges(home);
}

/** A job as a message to the HTTP API, and as `useChat` sends it. */
const REQUESTS = {
  server: (job, text) => [`/v1/sessions/${job}/messages`, { text }],
  chat: (job, text) => [
    "/v1/chat",
    { id: job, messages: [{ id: job, role: "user", parts: [{ type: "text", text }] }] },
  ],
};

async function tortureServer(scene, route) {
  const { store, home, acknowledged } = scene;
  const token = "torture-".repeat(5);
  const flags = ["--json", "--port", "0", "--store", store, "--agent", join(here, "agents.mjs")];
  const env = { ...process.env, PERDURE_HOME: home, PERDURE_TOKEN: token };
  const child = spawn(process.execPath, [COMMAND, "serve", ...flags], {
    env,
    cwd: home,
    stdio: ["ignore", "pipe", "ignore"],
  });
  const exited = once(child, "close");
  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), exited]);
  assert.equal(typeof line, "string", "The server did not start.");
  const { url } = JSON.parse(line);
  async function send(job) {
    const [path, body] = REQUESTS[route](job, `JOB ${job} END`);
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json", "idempotency-key": job };
    const response = await fetch(url + path, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {});
    assert.ok(!response || response.ok, `${path} answered ${response?.status}`);
    if (response) acknowledged.add(job);
  }
  // A client that lost its connection sends its last message again.
  const jobs = [scene.lastJob, nextJob()].filter(Boolean);
  scene.lastJob = jobs.at(-1);
  await Promise.all([...jobs.map(send), kill(child, exited, 400)]);
  counts.kills++;
  counts[route === "chat" ? "ofTheChat" : "ofTheServer"]++;
}

function fillDisk() {
  assert.throws(() => writeFileSync(join(process.env.SMALL_DISK, "filler"), Buffer.alloc(DISK_BYTES)), {
    code: "ENOSPC",
  });
  counts.fullDisks++;
}

/** Finishes what is left, as a person who looks in the ledger would, and checks it. */
async function audit({ store, home, acknowledged }) {
  const runtime = await open({ store, agents: [worker] });
  const expected = [];
  for (const { session: job } of await runtime.list({ limit: 1000 })) {
    const isCoding = job.startsWith("coding");
    const session = isCoding ? runtime.attach(job) : runtime.session(worker, job);
    for (let runs = 0; !isCoding; runs++) {
      const result = await session.resume();
      if (result.status === "completed") break;
      assert.ok(result.status === "waiting" && runs < 100, `${job} cannot continue: ${JSON.stringify(result)}`);
      const unknown = result.waiting.find(({ kind }) => kind === "unknown-outcome");
      if (!unknown) await pause(5);
      else await session.resolve(unknown.id, { outcome: await outcomeOf(session, unknown) });
    }
    const events = [];
    for await (const event of session.events()) events.push(event);
    const messages = events.filter(({ type }) => type === "message.received").length;
    assert.ok(messages === 1 || (messages === 0 && !acknowledged.has(job)), `${job} has ${messages} messages`);
    acknowledged.delete(job);
    if (messages) expected.push(...effectsOf(job));
    const starts = events.filter(({ type, data }) => type === "call.started" && data.recovery !== "replay");
    counts.lostAttempts += starts.length - new Set(starts.map(({ data }) => data.call)).size;
    counts.turnsCutShort += events.filter(({ type }, at) => type === "epoch.opened" && wasCutShort(events, at)).length;
    counts.compactions += events.filter(({ data }) => data.cause === "compacted").length;
  }
  await runtime.close();
  assert.deepEqual([...acknowledged], [], "Acknowledged jobs were lost.");
  assert.deepEqual(readFileSync(process.env.LEDGER, "utf8").split("\n").filter(Boolean).sort(), expected.sort());
  const verified = spawnSync(process.execPath, [COMMAND, "verify", "--store", store], { env: { PERDURE_HOME: home } });
  assert.equal(verified.status, 0, `${verified.stderr}`);
  counts.effects += expected.length;
}

/** A step or a workflow that was lost too often is safe to retry only if its effect is not there. */
async function outcomeOf(session, unknown) {
  counts.askedAPerson++;
  const { command, id = command?.split(" ")[1] ?? `${session.name}/${await stepBehind(session, unknown)}` } =
    unknown.input ?? {};
  return inLedger(id) ? "done" : "retry";
}

async function daemonRound(scene) {
  const reader = await open({ store: scene.store });
  const kills = Math.min(KILLS_PER_ROUND, wanted - counts.kills);
  const look = (job, unknown) => outcomeOf(reader.attach(job), unknown);
  await tortureDaemon(scene, { kills, counts, nextJob, outcomeOf: look }).finally(() => reader.close());
}

/** The epoch before this event ended in the middle of a turn, and not at a wait. */
function wasCutShort(events, at) {
  const turn = events.slice(0, at).findLast(({ type }) => type.startsWith("turn."));
  return turn?.type === "turn.started" && !["wait.opened", "call.parked"].includes(events[at - 1].type);
}

/** The name that a workflow's step, or its compensation, has in the ledger. */
async function stepBehind(session, { id, tool }) {
  const events = [];
  for await (const event of session.events()) events.push(event);
  const call = events[Number(id.split(".")[0].slice(1)) - 1].data.call;
  return events[Number(call.slice(1)) - 1].data.kind === "undo" ? `no ${tool}` : tool;
}

for (let round = 0; counts.kills < wanted; round++) {
  const home = mkdtempSync(join(tmpdir(), "perdure-round-"));
  const kind = only ?? KINDS[round % KINDS.length];
  const filling = kind === "disk";
  const folder = filling ? join(process.env.SMALL_DISK, "store") : home;
  for (const path of [folder, join(home, "work")]) mkdirSync(path, { recursive: true });
  process.env.LEDGER = join(home, "work", "ledger");
  writeFileSync(process.env.LEDGER, "\n");
  const scene = { home, store: join(folder, "store.db"), acknowledged: new Set() };
  if (kind === "merges") await mergesRound(scene);
  else {
    if (kind === "daemon") await daemonRound(scene);
    for (let n = 0; kind !== "daemon" && n < KILLS_PER_ROUND; n++) {
      if (kind === "chat" || (kind === "server" && n % 3 === 0)) await tortureServer(scene, kind);
      else await tortureLibrary(scene, filling && n % 3 === 1 ? fillDisk : undefined);
      rmSync(join(process.env.SMALL_DISK, "filler"), { force: true });
    }
    await audit(scene);
  }
  for (const path of [folder, home]) rmSync(path, { recursive: true, force: true });
  if (round % 20 === 19) console.log(JSON.stringify(counts));
}
console.log("Nothing was lost, repeated or left unable to continue.", counts);
