// What a long session costs: 500 steps in a 128k window, with restarts, beside a baseline that only compacts.
// The model and its tools are scripted. A token is four bytes, and the prefix shared with the last request is cached.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { codingAgent } from "../../dist/coding/index.js";
import { agent, ModelError, open, tool } from "../../dist/index.js";

const STEPS = 500;
const WINDOW = 128_000;
const RESTART_EVERY = 50;
const CACHED_PRICE = 0.1;
const SUMMARY = "What was done, and what is left. ".repeat(180);
/** The baseline compacts at this share of the window. */
const BASELINE_FULL = 0.75;

/** In tokens: what the model writes and what it gets back. A round of ten averages about 1,000 a step. */
const MIX = [
  ["read", 60, 2400],
  ["read", 40, 700],
  ["edit", 350, 20],
  ["bash", 50, 900],
  ["read", 60, 1500],
  ["edit", 600, 20],
  ["bash", 40, 150],
  ["read", 40, 1100],
  ["edit", 200, 20],
  ["bash", 80, 1100],
];

const filler = (tokens, step) => `const value${step} = compute(${step}); `.repeat(tokens).slice(0, tokens * 4);
const tokensOf = (text) => Math.ceil(text.length / 4);

/** Counts what a server would: all input, and the part that repeats the last request's prefix. */
class Meter {
  input = 0;
  repeated = 0;
  breaks = 0;
  overflows = 0;
  #last = [];

  /** `pieces` are the request's setup and messages, serialised. */
  take(pieces) {
    const inputTokens = tokensOf(pieces.join(""));
    if (inputTokens > WINDOW) {
      this.overflows++;
      throw new ModelError("context-overflow", "The prompt is too long.", { window: WINDOW });
    }
    const same = this.#last.findIndex((piece, index) => piece !== pieces[index]);
    const cachedTokens = tokensOf((same < 0 ? this.#last : this.#last.slice(0, same)).join(""));
    if (same >= 0) this.breaks++;
    this.input += inputTokens;
    this.repeated += cachedTokens;
    this.#last = pieces;
    return { inputTokens, cachedTokens, outputTokens: 0 };
  }

  get priced() {
    return this.input - this.repeated * (1 - CACHED_PRICE);
  }
}

const root = mkdtempSync(join(tmpdir(), "perdure-bench-"));
const meter = new Meter();
/** The first request, and then what each step added, for the baseline to be made from. */
const added = [];
let restart;
let restarts = 0;

const model = {
  id: "scripted/model",
  window: () => WINDOW,
  async reply({ setup, messages }, { step, purpose, signal }) {
    if (step > (restarts + 1) * RESTART_EVERY - 1 && step < STEPS) {
      restarts++;
      restart();
      await new Promise((_, reject) => signal.addEventListener("abort", reject));
    }
    const pieces = [setup, ...messages].map((piece) => JSON.stringify(piece));
    const usage = meter.take(pieces);
    if (purpose !== "step") return { parts: [{ type: "text", text: SUMMARY }], calls: [], usage };
    added[step] = step ? pieces.slice(-2) : pieces;
    if (step === STEPS) return { parts: [{ type: "text", text: "Done." }], calls: [], usage };
    const [name, written, result] = MIX[step % MIX.length];
    const input = { step, result, text: filler(written - 30, step) };
    return {
      parts: [{ type: "text", text: filler(30, step) }],
      calls: [{ name, arguments: JSON.stringify(input) }],
      usage,
    };
  },
};

// The coding agent's own prompt and definitions, with results of known sizes.
const { instructions, tools: real } = codingAgent({ workspace: root, home: join(root, "home"), model });
const scripted = (one) => {
  const { name, description } = one;
  // As JSON, the schema loses the mark that refuses unlisted arguments.
  const input = { ...JSON.parse(JSON.stringify(one.input)), required: [] };
  return tool({ name, description, input, recovery: "retry", run: ({ step, result }) => filler(result, step) });
};
const tools = real.filter(({ hidden }) => !hidden).map(scripted);
const worker = agent({ name: "worker", model, instructions, tools, limits: { steps: Number.POSITIVE_INFINITY } });

function onlyCompacting([first, ...steps]) {
  const baseline = new Meter();
  let pieces = first;
  baseline.take(pieces);
  for (const step of steps) {
    pieces = [...pieces, ...step];
    if (tokensOf(pieces.join("")) > WINDOW * BASELINE_FULL) {
      baseline.take([...pieces, "Summarise."]);
      pieces = [...first, SUMMARY];
    }
    baseline.take(pieces);
  }
  return baseline;
}

const row = (name, figure, target = "") => console.log(`${name.padEnd(52)}${figure.padStart(10)}   ${target}`);
const share = ({ repeated, input }) => `${((100 * repeated) / input).toFixed(2)}%`;
const millions = (tokens) => `${(tokens / 1e6).toFixed(2)} M`;

try {
  for (let result; result?.status !== "completed"; ) {
    const runtime = await open({ store: join(root, "store.db") });
    restart = () => setImmediate(() => runtime.close({ grace: 0 }));
    const session = runtime.session(worker, "long");
    result = await (result ? session.resume() : session.run("Work through the backlog."));
    await runtime.close();
    if (result.error && result.error.code !== "suspended") throw new Error(result.error.message);
  }
  const baseline = onlyCompacting(added);

  row("Steps, and restarts among them", `${added.length - 1}, ${restarts}`);
  row("New tokens in an average step", String(Math.round(tokensOf(added.slice(1).flat().join("")) / STEPS)));
  row("Input that repeats the last request's prefix", share(meter), "target: at least 97%");
  row("Requests that overflowed", String(meter.overflows), "target: 0");
  row("Breaks of the prefix", String(meter.breaks));
  row("Priced input, a cached token costing a tenth", millions(meter.priced));
  row("Baseline that only compacts: priced input", millions(baseline.priced));
  row("Baseline: repeated input", share(baseline));
  row("Baseline: breaks of the prefix", String(baseline.breaks));
} finally {
  rmSync(root, { recursive: true, force: true });
}
