// One contender on one job, in a process of its own. It prints what it measured as JSON.
import { randomBytes } from "node:crypto";
import { appendFileSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";

const { contender, store, sessions = 1, from = 0, to, window, ledger, dies, resumes } = JSON.parse(process.argv[2]);
const filler = randomBytes(512).toString("hex");
const kilobyte = (step) => `${step} ${filler}`.slice(0, 1024);

/** With a ledger, each step is an effect on the world, and takes long enough for two processes to overlap. */
async function effect(step) {
  await pause(400);
  appendFileSync(ledger, `${step}\n`);
  if (dies) process.kill(process.pid, "SIGKILL");
  return "done";
}

const { open } = await import(`./contenders/${contender}.mjs`);
const times = [];
const began = performance.now();
const opened = await open({ store, result: ledger ? effect : kilobyte, window, sessions });
const job = { from, to, onStep: () => times.push(performance.now()), durability: ledger ? "sync" : undefined };
await Promise.all(Array.from({ length: sessions }, (_, n) => opened[resumes ? "resume" : "run"](`session-${n}`, job)));
const total = performance.now() - began;
await opened.close?.();

if (!ledger && times.length !== sessions * (to - from)) throw new Error(`${contender} took ${times.length} steps`);
const steps = times.slice(1).map((time, n) => time - times[n]);
const figures = { total, steps: sessions === 1 ? steps : [], memory: process.resourceUsage().maxRSS / 1024 };
// Some contenders leave handles open.
process.stdout.write(JSON.stringify(figures), () => process.exit(0));
