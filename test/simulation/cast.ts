// The agents of a simulation: a tool for each row of the recovery table, a workflow, and a model that replies at random.
import { agent, ModelError, tool, workflow } from "../../src/index.ts";
import { pause } from "../../src/tools/clock.ts";

const EFFECTS = ["keyed", "checked", "reported", "asked", "approved", "slow"];
const MOVES = ["step", "step", "sleep", "signal", "race", "all", "call", "child", "flow", "map", "detach", "throw"];

export function castOf(world, process) {
  const { random } = world;
  const effect = async (ctx, name, wait = random.below(30)) => {
    if (random.chance(0.3)) await pause(process.clock, wait);
    world.effect(process, ctx, name);
    if (random.chance(0.3)) await pause(process.clock, wait, ctx.signal);
    if (random.chance(0.5)) ctx.signal.throwIfAborted();
    return "x".repeat(random.below(1500));
  };
  const check = (_, ctx) => {
    if (random.chance(0.1)) return { outcome: "unknown" };
    return world.happened(ctx) ? { outcome: "done", output: "found" } : { outcome: "not-done" };
  };
  const define = (name, more) => tool({ name, description: name, run: (_, ctx) => effect(ctx, name), ...more });
  const approved = define("approved", { approval: true });
  const tools = [
    define("keyed", { recovery: "retry" }),
    define("checked", { recovery: check }),
    define("reported", { recovery: "report" }),
    define("asked"),
    define("slow", { timeout: 20, recovery: check }),
    define("look", { readOnly: true, run: () => pause(process.clock, random.below(20)) }),
    define("broken", { run: () => Promise.reject(new Error("It broke.")) }),
    approved,
  ];

  const step = (ctx, name) => {
    const compensate = (_, ctx) => effect(ctx, name);
    const run = (ctx) =>
      ctx.attempt < 3 && random.chance(0.2) ? Promise.reject(new Error("Busy.")) : effect(ctx, name);
    return ctx.step(name, run, {
      retry: { attempts: 3, delay: 20, factor: 10_000, maxDelay: "1h" },
      recovery: { keyed: "retry", checked: check }[name],
      compensate,
    });
  };
  const flow = workflow({
    name: "flow",
    async run({ moves = [] }, ctx) {
      for (const [n, move] of moves.entries()) {
        if (move === "step") await step(ctx, ["keyed", "checked", "asked"][n % 3]);
        if (move === "sleep") await ctx.sleep("1h");
        if (move === "signal") await ctx.waitFor("go", { timeout: "1d" }).catch(() => {});
        if (move === "all") await Promise.all([step(ctx, "keyed"), step(ctx, "asked"), ctx.sleep(5)]);
        if (move === "call") await ctx.call(approved, { n });
        if (move === "flow") await ctx.call(flow, { moves: ["step", "sleep"] });
        if (move === "child")
          await Promise.all([ctx.spawn(child, "One."), ctx.spawn(child, "Two.", { timeout: "2h" })]);
        if (move === "map") {
          // An item that was given another's outcome would diverge at its second step.
          const each = async (item, ctx) => {
            await ctx.step("winner", () => {}, { input: await step(ctx, item), recovery: "retry" });
          };
          await ctx.map(["keyed", "checked", "keyed"], each, { concurrency: 2, errors: n % 2 ? "collect" : "fail" });
        }
        if (move === "detach") ctx.detach("It goes on.");
        if (move === "throw") throw new Error("The plan failed.");
        if (move !== "race") continue;
        // The winner goes into the next step's input, so a race that replays otherwise is a divergence.
        const racers = ["checked", "keyed"].map((name) => step(ctx, name).then(() => name));
        await ctx.step("winner", () => {}, { input: await Promise.race(racers), recovery: "retry" });
      }
      return "flowed";
    },
  });

  const model = {
    id: "simulated/model",
    window: () => world.window,
    // A retry would wait on the real clock. The scheduler's own, later one is what is simulated.
    retries: 0,
    async reply(prompt, { purpose, signal }) {
      if (process.survives("during a request")) world.request(prompt);
      await pause(process.clock, random.below(30), signal);
      if (random.chance(0.03)) throw new ModelError("model-down", "The server is down.", { retryable: true });
      const usage = {
        inputTokens: Math.ceil(JSON.stringify(prompt.messages).length / 4),
        cachedTokens: 0,
        outputTokens: 1,
      };
      if (purpose !== "step") return { parts: [{ type: "text", text: "So far, so good." }], calls: [], usage };
      const count = world.calm ? 0 : random.pick([0, 1, 1, 1, 2, 3]);
      const parts = world.calm || random.chance(0.7) ? [{ type: "text", text: "Well \ud83d" }] : [];
      return {
        parts,
        calls: Array.from({ length: count }, () => randomCall(random)),
        usage,
        cut: !world.calm && random.chance(0.03),
      };
    },
  };
  const guardrails = world.guarded ? [{ input() {}, beforeCall() {}, afterCall() {}, output() {} }] : [];
  const child = agent({ name: "child", tools: [...tools, flow], limits: { steps: 3 } });
  return agent({
    name: "root",
    model,
    tools: [...tools, flow],
    guardrails,
    limits: { steps: 8, depth: 2, time: world.timeLimit },
  });
}

function randomCall(random) {
  const name = random.pick([...EFFECTS, "look", "look", "broken", "flow", "flow", "flow", "no such tool"]);
  const moves = Array.from({ length: random.below(5) }, () => random.pick(MOVES));
  const input = JSON.stringify(name === "flow" ? { moves } : { n: random.below(1000) });
  return {
    id: random.pick(["same", "", undefined]),
    name,
    arguments: random.chance(0.05) ? input.slice(0, -2) : input,
  };
}
