import { expect, test } from "vitest";
import { NO_USAGE } from "../../src/core/usage.ts";
import { type Agent, agent, type Guardrail, open, type Runtime, subagent, tool } from "../../src/index.ts";
import type { Model, Reply } from "../../src/models/model.ts";
import { openStore } from "../../src/store/index.ts";
import { OutcomeUnknown } from "../../src/tools/context.ts";
import { Transcript } from "../../src/transcript/transcript.ts";
import { until } from "../support/world.ts";

const CARD = "4111111111111111";
const hide = (said: string) => ({ rewrite: said.replaceAll(CARD, "[card]") });
const never = () => new Promise<undefined>(() => {});

/** Streams each reply before it gives it, and keeps what it was sent. */
function model(...replies: { say?: string; think?: string; call?: string }[]) {
  const sent: string[] = [];
  const scripted: Model = {
    id: "scripted",
    window: async () => 100_000,
    async reply(prompt, { step, onDelta }) {
      sent.push(JSON.stringify(prompt));
      const { say, think, call } = replies[step] ?? { say: "Done." };
      const parts = [];
      if (think) parts.push({ type: "reasoning", text: think } as const);
      if (say) parts.push({ type: "text", text: say } as const);
      for (const { type, text } of parts) onDelta?.({ type: "delta", kind: type, text });
      const calls: Reply["calls"] = call ? [{ name: call, arguments: '{"prompt":"Go."}' }] : [];
      return { parts, calls, usage: NO_USAGE };
    },
  };
  return Object.assign(scripted, { sent });
}

/** All that can be read of the store's sessions. */
async function stored({ store }: Runtime): Promise<string> {
  const rows = await store.list({ limit: 100 });
  const logs = await Promise.all(rows.map(async (row) => [row, await store.read(row, 0), await store.inbox(row)]));
  return JSON.stringify([logs, await store.documents.list("default", "")]);
}

async function run(subject: Agent, message = "Go.") {
  const runtime = await open({ store: ":memory:" });
  const heard: unknown[] = [];
  runtime.listen((event) => heard.push(event));
  const result = await runtime.session(subject, "s").run(message);
  const seen = JSON.stringify([heard, result]) + (await stored(runtime));
  const transcript = new Transcript();
  let shown: string | undefined;
  for await (const event of runtime.session(subject, "s").events())
    for (const { turn } of transcript.take(event)) shown = turn?.answer ?? shown;
  await runtime.close();
  return { result, seen, shown };
}

const lookup = (more: object = {}) =>
  tool({
    name: "lookup",
    description: "Looks.",
    run(_, ctx) {
      ctx.progress(`so far ${CARD}`);
      return `found ${CARD}`;
    },
    ...more,
  });

test.for([
  ["rewrote", hide, "completed"],
  ["blocked", () => ({ block: "No cards." }), "limit"],
] as const)("what an input guardrail %s is in no log, title or inbox", async ([, input, status]) => {
  const scripted = model();
  const { result, seen } = await run(agent({ name: "a", model: scripted, guardrails: [{ input }] }), `Pay ${CARD}.`);
  expect(result.status).toBe(status);
  expect(seen + scripted.sent.join()).not.toContain(CARD);
});

test("an interrupt does not wait for an input guardrail that hangs", async () => {
  const runtime = await open({ store: ":memory:" });
  const stop = new AbortController();
  const input = () => {
    stop.abort();
    return never();
  };
  const session = runtime.session(agent({ name: "a", model: model(), guardrails: [{ input }] }), "s");
  expect((await session.run(CARD, { signal: stop.signal })).status).toBe("interrupted");
  expect(await stored(runtime)).not.toContain(CARD);
  await runtime.close();
});

test("an output guardrail judges the answer, the text beside a call, and reasoning", async () => {
  const scripted = model({ say: `Try ${CARD}.`, call: "ok" }, { think: CARD, say: "Next.", call: "ok" }, { say: CARD });
  const tools = [tool({ name: "ok", description: "Works.", run: () => "ok" })];
  const { result, seen } = await run(agent({ name: "a", model: scripted, tools, guardrails: [{ output: hide }] }));
  expect(result).toMatchObject({ status: "completed", text: "[card]" });
  expect(seen).toContain("Try [card].");
  expect(seen).not.toContain(CARD);
});

test("only the final answer's block ends the turn", async () => {
  const finals: boolean[] = [];
  const output: Guardrail["output"] = (_text, _ctx, { final }) => {
    finals.push(final);
    return { block: "No." };
  };
  const scripted = model({ say: CARD, call: "missing" }, { say: CARD });
  const { result, seen } = await run(agent({ name: "a", model: scripted, guardrails: [{ output }] }));
  expect([result.error?.code, finals]).toEqual(["blocked", [false, true]]);
  expect(seen).not.toContain(CARD);
});

const afterCall: Guardrail["afterCall"] = ({ output }) => hide(output);

test.for([
  ["result", {}],
  ["partial result", { recovery: "report", run: () => Promise.reject(new OutcomeUnknown(`found ${CARD}`)) }],
] as const)("a %s and its progress are withheld until the verdict", async ([, more]) => {
  const subject = agent({ name: "a", model: model({ call: "lookup" }), tools: [lookup(more)] });
  const { seen } = await run(agent({ ...subject, guardrails: [{ afterCall }] }));
  expect(seen).toContain("found [card]");
  expect(seen).not.toContain(CARD);
});

test("a tool that no guardrail judges still shows its progress", async () => {
  const guardrails = [{ afterCall, appliesTo: (name: string) => name === "other" }];
  const { seen } = await run(agent({ name: "a", model: model({ call: "lookup" }), tools: [lookup()], guardrails }));
  expect(seen).toContain(`so far ${CARD}`);
});

test("a subagent's answer is withheld as the result of its call", async () => {
  const child = subagent(agent({ name: "child", description: "Helps.", model: model({ say: `It is ${CARD}.` }) }));
  const parent = agent({ name: "a", model: model({ call: child.name }), tools: [child], guardrails: [{ afterCall }] });
  const { seen } = await run(parent);
  expect(seen).toContain("It is [card].");
  expect(seen).not.toContain(CARD);
});

test("a result that waited for its verdict when the process ended is judged by the next, and not run again", async () => {
  const store = await openStore(":memory:");
  let [runs, asked] = [0, 0];
  const tools = [lookup({ run: () => `run ${++runs} found ${CARD}` })];
  const scripted = model({ call: "lookup" });
  const first = await open({ store });
  const hang = () => {
    asked++;
    return never();
  };
  const hanging = agent({ name: "a", model: scripted, tools, guardrails: [{ afterCall: hang }] });
  const running = first.session(hanging, "s").run("Go.");
  await until(() => asked > 0);
  await Promise.all([first.close({ grace: 0 }), running]);

  const second = await open({ store });
  const session = second.session(agent({ ...hanging, guardrails: [{ afterCall }] }), "s");
  for await (const line of session.export()) expect(line).not.toContain(CARD);
  await session.resume();
  expect([runs, scripted.sent.at(-1)]).toEqual([1, expect.stringContaining("run 1 found [card]")]);
  expect(await stored(second)).not.toContain(CARD);
  await second.close();
  await store.close();
});

test("no piece of an answer that the output limit split is logged before the whole is judged", async () => {
  const pieces = ["Looking.", `It is ${CARD.slice(0, 6)}`, CARD.slice(6, 12), `${CARD.slice(12)}.`];
  const sent: string[] = [];
  const split: Model = {
    ...model(),
    async reply(prompt, { step }) {
      sent.push(JSON.stringify(prompt.messages));
      const calls = step ? [] : [{ name: "lookup", arguments: "{}" }];
      return {
        parts: [{ type: "text", text: pieces[step] ?? "" }],
        calls,
        usage: NO_USAGE,
        cut: step === 1 || step === 2,
      };
    },
  };
  const tools = [tool({ name: "lookup", description: "Looks.", run: () => "Found." })];
  const { result, seen, shown } = await run(agent({ name: "a", model: split, tools, guardrails: [{ output: hide }] }));
  expect(shown).toBe("It is [card].");
  expect(result).toMatchObject({ status: "completed", text: "It is [card]." });
  expect(seen).not.toMatch(/It is 4|"111111\b|\b1111\./);
  expect(sent[3]).toContain(`It is ${CARD.slice(0, 12)}`);
});
