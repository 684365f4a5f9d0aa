// The agent under torture. Each effect is a line in a ledger outside the store, and every one has a name of its own.
import { appendFileSync, readFileSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import { agent, tool, workflow } from "../../dist/index.js";
import { scriptedModel } from "../../dist/testing/index.js";

const PAYMENTS = 6;
export const JOBS = ["turn", "workflow", "subagents", "compaction", "map"];

/** A session that outlives its daemon has lost its environment, but still works in the ledger's folder. */
const ledger = () => process.env.LEDGER ?? "ledger";

export const inLedger = (id) => readFileSync(ledger(), "utf8").includes(`\n${id}\n`);

/** The effects that a job must have, once each. A session is named for its job. */
export function effectsOf(job) {
  const payments = (job) => Array.from({ length: PAYMENTS }, (_, n) => `${job}/${n}`);
  if (job.startsWith("workflow")) return ["flight", "hotel", "no hotel", "no flight"].map((step) => `${job}/${step}`);
  return job.startsWith("subagents") ? [...payments(`${job}/a`), ...payments(`${job}/b`)] : payments(job);
}

async function effect(id) {
  await pause(Math.random() * 2);
  appendFileSync(ledger(), `${id}\n`);
  await pause(Math.random() * 2);
  return `${id} ${"x".repeat(3000)}`;
}

const check = ({ id }) => ({ outcome: inLedger(id) ? "done" : "not-done" });
const tools = [
  tool({ name: "checked", description: "", recovery: check, run: ({ id }) => effect(id) }),
  tool({ name: "keyed", description: "", recovery: "retry", run: ({ id }) => inLedger(id) || effect(id) }),
  tool({ name: "asked", description: "", run: ({ id }) => effect(id) }),
];

const trip = workflow({
  name: "workflow",
  async run({ job }, ctx) {
    for (const name of ["flight", "hotel"]) {
      const [id, undo] = [`${job}/${name}`, `${job}/no ${name}`];
      const recovery = (_, ctx) => check({ id: ctx.compensating ? undo : id });
      await ctx.step(name, () => effect(id), { recovery, compensate: () => effect(undo) });
      await ctx.sleep(5);
    }
    throw new Error("No cars left.");
  },
});

const team = workflow({
  name: "subagents",
  run: ({ job }, ctx) => Promise.all(["a", "b"].map((name) => ctx.spawn(worker, `JOB ${job}/${name} END`))),
});

const batch = workflow({
  name: "map",
  async run({ job }, ctx) {
    const pay = (id, ctx) => ctx.step(id.split("/")[1], () => effect(id), { recovery: () => check({ id }) });
    return (await ctx.map(effectsOf(job), pay, { concurrency: 3 })).length;
  },
});

function script({ step, purpose, messages }) {
  if (purpose !== "step") return { text: "Paying." };
  const job = /JOB (\S+) END/.exec(JSON.stringify(messages))[1];
  const name = job.includes("/") ? "turn" : job.split("-")[0];
  if (["workflow", "subagents", "map"].includes(name))
    return step ? { text: "Done." } : { calls: [{ name, input: { job } }] };
  // Only the model's own words make a context grow past what clearing can relieve.
  const text = name === "compaction" ? "Thinking. ".repeat(500) : undefined;
  return step < PAYMENTS
    ? { text, calls: [{ name: tools[step % 3].name, input: { id: `${job}/${step}` } }] }
    : { text: "Done." };
}

const worker = agent({
  name: "worker",
  model: scriptedModel(script, { window: 4000 }),
  tools: [...tools, trip, team, batch],
});
export default worker;
