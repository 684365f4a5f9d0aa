import { expect, onTestFinished, test } from "vitest";
import { draft } from "../../src/core/events.ts";
import { violation } from "../../src/core/invariants.ts";
import { agent, open } from "../../src/index.ts";
import { Journal } from "../../src/runtime/journal.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { inTurn, Story } from "./story.ts";

const allows = (log, type, data = {}) => !violation(log.state, { type, data });

test("turns, requests and replies come in order", () => {
  const EVENTS = {
    begin: ["turn.started"],
    complete: ["turn.ended", { status: "completed" }],
    interrupt: ["turn.ended", { status: "interrupted" }],
    step: ["model.requested", { purpose: "step" }],
    compact: ["model.requested", { purpose: "compaction" }],
    reply: ["model.replied"],
    note: ["note.added"],
  };
  const log = new Story();
  const allowed = () => Object.keys(EVENTS).filter((name) => allows(log, ...EVENTS[name]));
  expect(allowed()).toEqual(["begin", "compact", "note"]);
  log.begin().request();
  expect(allowed()).toEqual(["complete", "interrupt", "reply", "note"]);
  log.step({});
  expect(allowed()).toEqual(["interrupt", "step", "compact", "note"]);
});

test("a call that has ended takes no event and no nested call", () => {
  const log = inTurn();
  const call = log.workflow();
  const allowed = () => [
    allows(log, "call.finished", { call }),
    allows(log, "call.requested", { parent: call }),
    allows(log, "call.requested"),
  ];
  expect(allowed()).toEqual([true, true, true]);
  log.finish(call);
  expect(allowed()).toEqual([false, false, true]);
});

const crash = (recovery) => (log, call) => log.start(call, recovery) && log.add("epoch.opened");

test.for([
  ["is new", () => {}, true],
  ["is parked", (log, call) => log.add("call.parked", { call }), true],
  ["failed cleanly", (log, call) => log.wait(call, "timer", { failures: 1 }), true],
  ["was lost and is safe to retry", crash("retry"), true],
  ["was lost and is replayed", crash("replay"), true],
  ["was lost and is only checked", crash("check"), true, { checking: true }],
  ["was lost and needs a check", crash("check"), false],
  ["was lost and needs a user", crash("ask"), false],
  ["was lost and is to be reported", crash("report"), false],
  ["is running", (log, call) => log.start(call, "retry"), false],
  ["waits for approval", (log, call) => log.wait(call, "approval"), false],
  ["was denied", (log, call) => log.add("wait.answered", { wait: log.wait(call, "approval"), answer: "deny" }), false],
])("whether a call that %s may start", ([, history, expected, data]) => {
  const log = inTurn();
  const [call] = log.step({});
  history(log, call);
  expect(allows(log, "call.started", { call, ...data })).toBe(expected);
});

test("the journal refuses an event that breaks an invariant, and stores nothing of it", async () => {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const { store, services } = runtime;
  await runtime.session(agent({ name: "idle", model: scriptedModel(() => ({ text: "" })) }), "s").create();
  const row = await store.find("default", { name: "s" });
  const journal = await new Journal(store, row, (await store.claim(row)).epoch, services.clock).load();
  const { seq } = journal.state;
  expect(() => journal.append(draft("call.started", { call: "c9", recovery: "ask" }))).toThrow("c9 is not open");
  await journal.release(undefined, undefined);
  expect(await store.read(row, seq)).toEqual([]);
});
