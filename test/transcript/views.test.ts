// The views of one stored log, with no process and no screen.

import { once } from "node:events";
import { stripVTControlCharacters } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { ProgressPrinter } from "../../src/cli/progress.ts";
import { ConversationView } from "../../src/cli/terminal/view/conversation.ts";
import type { Block } from "../../src/cli/terminal/view/layout.ts";
import {
  type Agent,
  agent,
  content,
  type Delta,
  type Event,
  type Model,
  open,
  tool,
  workflow,
} from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { eventsOf } from "../../src/transcript/session-api.ts";
import { timeline } from "../../src/transcript/timeline.ts";
import { itemsOf } from "../../src/transcript/transcript.ts";

async function sessionOf(parts: Omit<Parameters<typeof agent>[0], "name">) {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  return runtime.session(agent({ name: "a", ...parts }) as Agent, "s");
}

const calling = (name: string, input: object = {}) =>
  scriptedModel(({ step }) => (step ? { text: "Done." } : { calls: [{ name, input }] }));
const echo = tool({ name: "echo", description: "Echoes.", run: (input) => `heard ${Object(input).path}` });

function inTerminal(events: (Event | Delta)[]): string {
  const blocks: Block[] = [];
  const conversation = new ConversationView((block) => blocks.push(block));
  for (const event of events) conversation.show(event);
  const lines = [...blocks, conversation.live].flatMap((block) => block({ width: 100, unfolded: false }));
  return stripVTControlCharacters(lines.filter(Boolean).join("\n"));
}

function inProgress(events: Event[]): string {
  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  const progress = new ProgressPrinter();
  for (const event of events) progress.show(event);
  const written = write.mock.calls.map(([text]) => text).join("");
  write.mockRestore();
  return stripVTControlCharacters(written);
}

test("every view shows the input that ran and the result that the model got", async () => {
  const guardrails = [{ beforeCall: () => ({ rewrite: { path: "safe" } }), afterCall: () => undefined }];
  const session = await sessionOf({ model: calling("echo", { path: "risky" }), tools: [echo], guardrails });
  await session.run("Go.");
  const events = await eventsOf(session);
  expect(inTerminal(events)).toBe("❯ Go.\n✓ echo safe\n  └ heard safe\n• Done.");
  expect(inProgress(events)).toBe("› echo safe\n    heard safe\n");
  const items = await session.transcript();
  expect(items.map(({ kind }) => kind)).toEqual(["message", "step", "call", "step", "reply"]);
  expect(items[2]).toMatchObject({ input: { path: "safe" }, status: "ok", result: [{ text: "heard safe" }] });
});

test("a command that failed is marked, and an approval says who gave it and how", async () => {
  const failing = content({ type: "text", text: "oops" }, { type: "detail", kind: "command", value: { exitCode: 3 } });
  const tools = [tool({ name: "make", description: "Makes.", approval: true, run: () => failing })];
  const session = await sessionOf({ model: calling("make"), tools });
  await session.run("Go.");
  await session.approve(undefined, { by: "ada" });
  await session.resume();
  const events = await eventsOf(session);
  expect(inTerminal(events)).toBe("❯ Go.\n✗ make\n  └ Approved by ada\n    oops\n• Done.");
  expect(inProgress(events)).toBe("› make\n    exit code 3\n");
});

test("a steer is queued until the model reads it, and then stands below the reply that never saw it", async () => {
  const model = scriptedModel(async ({ step }) => {
    if (step) return { text: "Briefly." };
    await session.steer("Be brief.");
    await expect.poll(async () => (await session.transcript()).at(-1)).toMatchObject({ queued: "step" });
    return { text: "At length." };
  });
  const session = await sessionOf({ model });
  await session.run("Go.");
  const events = await eventsOf(session);
  expect(inTerminal(events)).toBe("❯ Go.\n• At length.\n❯ Be brief.\n• Briefly.");
});

test("a call shows while it is written, and an interrupted reply shows once", async () => {
  const heard: (Event | Delta)[] = [];
  const model: Model = {
    ...scriptedModel(() => ({})),
    async reply(_, { onDelta, signal }) {
      onDelta({ type: "delta", kind: "text", text: "Half a thought" });
      onDelta({ type: "delta", kind: "input", index: 0, tool: "write", text: '{"path":' });
      await Promise.all([once(signal, "abort"), session.interrupt()]);
      throw signal.reason;
    },
  };
  const session = await sessionOf({ model });
  await session.run("Go.", { onEvent: (event) => heard.push(event) });
  const written = heard.slice(0, 1 + heard.findLastIndex(({ type }) => type === "delta"));
  expect(inTerminal(written)).toBe("❯ Go.\n• Half a thought\n○ write 8 characters");
  for (const events of [heard, await eventsOf(session)]) {
    expect(inTerminal(events)).toBe("❯ Go.\n• Half a thought\n! Interrupted. Say what to do instead.");
  }
});

test("a fork from the middle of a turn is idle, and shows no crash when it goes on", async () => {
  const session = await sessionOf({ model: calling("echo"), tools: [echo] });
  await session.run("Go.");
  for (const step of [0, 1]) {
    const fork = await session.fork(`copy${step}`, { step });
    expect((await fork.status()).state).toBe("idle");
    expect((await fork.resume()).text).toBe("Done.");
    expect((await fork.transcript()).flatMap((item) => (item.kind === "notice" ? item.text : []))).toEqual([
      "Forked from s.",
    ]);
    expect(timeline(await eventsOf(fork)).map(({ kind }) => kind)).not.toContain("crash");
  }
});

test("a crash is shown, and takes back the reply that it cut off", async () => {
  const session = await sessionOf({ model: scriptedModel(() => ({ text: "Whole." })) });
  await session.run("Go.");
  const events = await eventsOf(session);
  const asked = events.slice(0, 1 + events.findIndex(({ type }) => type === "model.requested"));
  const half: Delta = { type: "delta", kind: "text", text: "Half" };
  const takeover: Event = { seq: asked.length + 1, time: 0, type: "epoch.opened", data: {} };
  expect(inTerminal([...asked, half])).toBe("❯ Go.\n• Half");
  expect(inTerminal([...asked, half, takeover])).toBe("❯ Go.\n! The process stopped here, and another took over.");
});

test("from any point of a log, the calls and replies that follow are those of the whole", async () => {
  const session = await sessionOf({ model: calling("echo"), tools: [echo] });
  await session.run("Go.");
  await session.compact();
  await session.run("Again.");
  const { length } = await eventsOf(session);
  const whole = await session.transcript();
  const told = (items: typeof whole) =>
    items.flatMap(({ turn: _, id, ...item }) => {
      if (item.kind === "call") return JSON.stringify([id, item.input, item.result]);
      return item.kind === "reply" || item.kind === "notice" ? item.text : [];
    });
  for (let last = 1; last <= length; last++) {
    const tail = told(await itemsOf(session.events({ last })));
    expect(tail).toEqual(told(whole).slice(told(whole).length - tail.length));
    if (last > 1) expect(tail).toContain("Done.");
  }
});

test("a subagent's calls reach a follower that joins while it works", async () => {
  const gate = tool({ name: "gate", description: "Asks.", approval: true, run: () => "through" });
  const child = agent({ name: "child", model: calling("gate", { path: "east" }), tools: [gate] });
  const delegate = workflow({ name: "delegate", description: "Delegates.", run: (_, ctx) => ctx.spawn(child, "Go.") });
  const session = await sessionOf({ model: calling("delegate"), tools: [delegate] });
  await session.run("Go.");
  const seen: (Event | Delta)[] = await eventsOf(session);
  for await (const event of session.events({ after: seen.length, follow: true, deltas: true })) {
    seen.push(event);
    if (event.type === "delta" && event.kind === "child" && event.event.type === "wait.opened") break;
  }
  expect(inTerminal(seen)).toMatch(/● delegate\n {2}└ subagent \S+: 1 call\n {6}gate east/);
});
