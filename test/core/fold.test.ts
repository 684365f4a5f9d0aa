import { describe, expect, test } from "vitest";
import { fold } from "../../src/core/fold.ts";
import { initialState, recall } from "../../src/core/state.ts";
import { openWaits, unownedStatus } from "../../src/core/status.ts";
import { inTurn, Story, usage } from "./story.ts";

const TEXT = [{ type: "text", text: "Text." }];

test("a fold leaves the state that it starts from as it was", () => {
  const from = initialState();
  const parent = { session: "p", call: "c1", limits: {} };
  const state = fold([{ seq: 1, time: 5, type: "session.created", data: { key: "k", parent } }], from);
  expect([state, from]).toEqual([{ ...from, seq: 1, time: 5, key: "k", parent }, initialState()]);
});

test("an event of a call that has ended changes nothing", () => {
  const log = inTurn();
  const [call] = log.step({});
  log.finish(call);
  const before = structuredClone(log.state);
  log.finish(call, "error");
  const seq = log.report(call);
  expect(log.state).toEqual({ ...before, seq });
});

describe("messages", () => {
  test("a blocked message is dropped, and no other", () => {
    const log = new Story();
    const [blocked, passed, unseen] = [1, 2, 3].map(() => log.add("message.received"));
    log.add("message.screened", { message: passed });
    log.add("message.screened", { message: blocked, blocked: true });
    expect(log.state.pending.map(({ seq, screened }) => [seq, screened])).toEqual([
      [passed, true],
      [unseen, undefined],
    ]);
    expect(log.state.firstMessage).toBe(blocked);
  });

  test("a turn acts for the sender, and with the context, of the last message that the model has seen", () => {
    const log = new Story();
    const acting = () => [log.state.turn.by, log.state.contextFrom];
    log.add("note.added");
    const first = log.add("message.received", { by: "ann", context: true });
    log.record();
    expect(acting()).toEqual(["ann", undefined]);
    log.add("message.received", { by: "eve", context: true, queue: true });
    log.reply();
    expect(acting()).toEqual(["ann", first]);
    log.add("message.received");
    log.reply();
    expect(acting()).toEqual(["ann", first]);
    const last = log.add("message.received", { by: "bob", context: true });
    log.reply();
    expect([...acting(), log.state.pending.length]).toEqual(["bob", last, 1]);
  });

  test("an order brings its own context, and not that of one behind it", () => {
    const log = new Story();
    log.add("order.received", { tool: "a" });
    const second = log.add("order.received", { tool: "b", context: true });
    log.add("message.received");
    const contexts = [1, 2].map(() => {
      log.record();
      log.finish(Object.keys(log.state.calls)[0]);
      log.add("turn.ended", { status: "completed" });
      return log.state.contextFrom;
    });
    expect(contexts).toEqual([undefined, second]);
  });

  test("a turn that no message began acts for whoever asked for it", () => {
    const log = new Story();
    log.add("turn.started", { by: "ann" });
    expect(log.state.turn.by).toBe("ann");
  });

  test("a correction counts as a failure, and starts no turn once its own has ended", () => {
    const log = inTurn();
    log.reply();
    log.add("note.added");
    log.add("note.added", { correction: true });
    expect(log.state.turn.spent.failures).toBe(1);
    const seq = log.add("turn.ended", { status: "limit" });
    expect([log.next, log.state.last]).toEqual([[], { status: "limit", seq }]);
  });

  test("a message that comes as a turn ends starts the next, though an interrupt follows it", () => {
    const log = inTurn();
    log.reply();
    log.add("message.received");
    log.add("turn.ended", { status: "completed" });
    log.add("compaction.requested");
    log.add("interrupt.received");
    expect(log.next).toEqual(["turn.started"]);
  });
});

describe("replies", () => {
  test("replies that the output limit split are one answer, until a call or a message comes between", () => {
    const log = inTurn();
    const parts = [log.reply({ cut: true }), log.reply({ cut: true })];
    log.reply({ cut: true, calls: 1 });
    expect(log.state.turn.earlier).toEqual(parts);
    log.reply({ cut: true });
    expect(log.state.turn.earlier).toBeUndefined();
    log.add("message.received");
    log.reply();
    expect([log.state.turn.earlier, log.state.steps]).toEqual([undefined, 5]);
  });

  test("a new step voids the last answer, and a summary is no step", () => {
    const log = inTurn();
    const answer = log.reply();
    log.add("model.requested", { purpose: "compaction" });
    log.add("model.replied", { usage: usage(5) });
    expect([log.state.turn.answer, log.state.steps, log.state.turn.spent.tokens]).toEqual([answer, 1, 5]);
    log.request();
    expect(log.state.turn.answer).toBeUndefined();
  });

  test("a request that a crash cut short costs its estimate, once", () => {
    const log = inTurn();
    log.request({ estimate: usage(100, 10, 2) });
    log.add("epoch.opened");
    log.add("epoch.opened");
    expect(log.state.usage).toEqual(usage(100, 10, 2));
  });

  test("a session that has used nothing has no cost, which is not a cost of nothing", () => {
    const log = inTurn();
    log.reply();
    expect(log.state.usage).not.toHaveProperty("cost");
  });

  test("each turn has its own usage, and the session's cost is unknown once any of it is", () => {
    const log = inTurn();
    log.reply({ usage: usage(1, 1, 2) });
    log.add("turn.ended", { status: "completed" });
    log.begin().reply({ usage: usage(3) });
    expect([log.state.turnUsage, log.state.usage]).toEqual([usage(3), usage(4, 1)]);
  });
});

describe("the context", () => {
  function overflowed() {
    const log = inTurn();
    log.reply({ usage: usage(10, 2), size: 40, paused: true });
    log.add("model.overflowed", { size: 900, window: 200 });
    log.add("model.overflowed", { size: 800 });
    return log;
  }
  const LEARNED = { from: 0, tokens: 12, counted: { tokens: 10, size: 40 }, window: 200, ceiling: 800, overflows: 2 };

  test.for([
    ["config.changed", { limits: {} }, LEARNED],
    ["config.changed", { limits: {}, broke: "setup" }, { ...LEARNED, tokens: 0 }],
    ["config.changed", { limits: {}, broke: "model" }, { from: 0, tokens: 0, overflows: 0 }],
    ["run.failed", { retryable: true }, LEARNED],
    ["run.failed", {}, { from: 0, tokens: 12, overflows: 0 }],
    ["turn.ended", {}, { ...LEARNED, overflows: 0 }],
  ])("what refusals taught about the window, after %s with %o", ([type, data, context]) => {
    const log = overflowed();
    log.add(type, data);
    expect(log.state.context).toEqual(context);
  });

  test("a refused size becomes a lasting ceiling only the second time", () => {
    const log = inTurn();
    log.reply();
    const ceilings = [900, 700].map((size) => {
      log.add("model.overflowed", { size });
      log.reply();
      return log.state.context.ceiling;
    });
    expect([ceilings, log.state.context.counted]).toEqual([[undefined, 700], undefined]);
  });

  test.for([
    [
      { cause: "cleared", preparatory: true },
      { from: 3, tokens: 0, compact: true, failedSummaries: 2 },
    ],
    [{ cause: "cleared" }, { from: 3, tokens: 0 }],
    [
      { cause: "compacted", from: 9 },
      { from: 9, tokens: 0 },
    ],
    [
      { cause: "rewound", to: 2, tokens: 7 },
      { from: 0, tokens: 7 },
    ],
  ])("a replacement %o leaves %o", ([replacement, context]) => {
    const log = inTurn();
    log.add("context.replaced", { cause: "compacted", from: 3 });
    log.reply({ usage: usage(50) });
    log.add("compaction.requested");
    for (const refused of [undefined, true, undefined]) {
      log.add("model.requested", { purpose: "compaction" });
      log.add("model.replied", { usage: usage(), refused });
    }
    log.add("context.replaced", replacement);
    expect(log.state.context).toEqual({ ...context, overflows: 0 });
  });

  test("the setup is the last that was logged", () => {
    const log = new Story();
    const setup = log.add("config.changed", { limits: {} }, TEXT);
    log.add("config.changed", { limits: {} });
    expect(log.state.setup).toBe(setup);
  });
});

describe("approvals", () => {
  test("a call that has started is not reviewed again", () => {
    const log = inTurn();
    expect(log.state.calls[log.start(log.step({})[0])].reviewed).toBe(true);
  });

  test("an edited input is reviewed again, as a write, and asked about anew", () => {
    const log = inTurn();
    const [id] = log.step({ readOnly: true });
    const call = log.state.calls[id];
    const { input: asked } = call;
    log.add("call.reviewed", { call: id });
    expect(call).toMatchObject({ reviewed: true, readOnly: true, input: asked });
    log.add("wait.answered", { wait: log.wait(id, "approval", { binds: "b" }), answer: "approve" });
    expect([call.approved, call.wait]).toEqual(["b", undefined]);
    const input = log.add("call.reviewed", { call: id, edited: true }, TEXT);
    expect(call).toMatchObject({ reviewed: false, edited: true, readOnly: undefined, input, asked });
    log.wait(id, "timer");
    expect([call.asked, call.approved]).toEqual([asked, "b"]);
    log.wait(id, "approval");
    expect([call.asked, call.approved]).toEqual([undefined, undefined]);
  });

  test("an answer reaches only its own wait, and only once", () => {
    const log = inTurn();
    const [first, second] = log.step({}, {});
    log.wait(first, "approval", { binds: "first" });
    const wait = log.wait(second, "approval", { binds: "second" });
    log.add("wait.answered", { wait, answer: "deny" });
    log.add("wait.answered", { wait, answer: "approve" });
    expect(Object.values(log.state.calls).map(({ phase, approved }) => [phase, approved])).toEqual([
      ["waiting", undefined],
      ["settled", undefined],
    ]);
  });
});

describe("copies of a session", () => {
  function busy() {
    const log = inTurn();
    for (const local of [undefined, "store", "session"]) log.add("record", { namespace: `${local}`, value: 1, local });
    log.reply({ calls: 1, usage: usage(5) });
    const call = log.call();
    log.add("wait.answered", { wait: log.wait(call, "approval", { binds: "b" }), answer: "approve" });
    log.add("signal.received", { name: "go", sent: 1 });
    log.add("message.received");
    return { log, call };
  }

  test("an import keeps no approval and no local record", () => {
    const { log, call } = busy();
    log.add("session.imported");
    expect([log.state.calls[call].approved, Object.keys(log.state.records)]).toEqual([undefined, ["undefined"]]);
    expect([recall(log.state, "undefined"), recall(log.state, "constructor")]).toEqual([1, undefined]);
  });

  test("a fork has a key of its own, and none of the work under way", () => {
    const { log } = busy();
    log.add("session.forked", { key: "fork" });
    expect(log.state).toMatchObject({ key: "fork", turn: undefined, pending: [], signals: [], turnUsage: undefined });
    expect([log.next, log.state.usage, Object.keys(log.state.records)]).toEqual([[], usage(), ["undefined", "store"]]);
  });

  test("a fork continues a turn of the model's, but never an order", () => {
    const ordered = new Story();
    ordered.add("order.received", { tool: "pay" });
    ordered.record();
    const logs = [busy().log, ordered, new Story()];
    for (const log of logs) log.add("session.forked", { key: "fork", continues: true });
    expect(logs.map(({ next }) => next)).toEqual([["prepare"], [], []]);
  });
});

describe("a session with no owner", () => {
  test("is idle, due at once, or waiting until its first alarm", () => {
    expect(unownedStatus(new Story().state, 2000)).toEqual({ state: "idle" });
    const log = inTurn();
    const parent = log.workflow();
    log.nestedWait(parent, "signal");
    expect(unownedStatus(log.state, 2000)).toEqual({ state: "suspended", wakeAt: 1000 });
    log.add("call.parked", { call: parent });
    expect(unownedStatus(log.state, 2000)).toEqual({ state: "waiting" });
    for (const until of [9000, 2500.5]) log.nestedWait(parent, "timer", { until });
    expect(unownedStatus(log.state, 2000)).toEqual({ state: "waiting", wakeAt: 2501 });
  });

  test("backs off after failures that may pass, up to an hour, and otherwise waits for a user", () => {
    const log = inTurn();
    const delayAfter = (data) => {
      log.add("epoch.opened");
      log.add("run.failed", data);
      const { wakeAt } = unownedStatus(log.state, log.now);
      return wakeAt && (wakeAt - log.now) / 1000;
    };
    const delays = Array.from({ length: 8 }, () => delayAfter({ retryable: true }));
    expect([...delays, delayAfter({})]).toEqual([30, 60, 120, 240, 480, 960, 1920, 3600, undefined]);
    log.reply();
    expect(delayAfter({ retryable: true })).toBe(30);
  });

  test("lists what can be answered, with nothing that is for the runtime alone", () => {
    const log = inTurn();
    const [pay, parent] = log.step({ name: "pay" }, {}, {});
    const asked = log.wait(pay, "approval", { binds: "b", until: 5 });
    const nested = log.start(log.call({ parent: log.start(parent, "replay") }), "replay");
    const calls = [
      log.nestedWait(nested, "timer", { until: 7 }),
      ...[1, 2].map(() => log.nestedWait(parent, "child", { name: "kid" })),
    ];
    const [timer, asking, quiet] = calls.map((call) => log.state.calls[call].wait.id);
    log.report(calls[1], { waiting: [{ id: "w3", kind: "approval" }] });
    log.report(calls[2]);
    expect(openWaits(log.state)).toEqual([
      { id: asked, kind: "approval", tool: "pay", until: 5 },
      { id: timer, kind: "timer", until: 7 },
      { id: `${asking}.w3`, kind: "approval", child: "kid" },
      { id: quiet, kind: "child", name: "kid" },
    ]);
    log.wait(parent, "unknown-outcome");
    expect(openWaits(log.state).find(({ id }) => id === timer)).toEqual({ id: timer, kind: "timer" });
  });
});
