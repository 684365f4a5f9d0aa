import { describe, expect, test } from "vitest";
import { inTurn, Story, usage } from "./story.ts";

describe("between turns", () => {
  test("nothing happens until a message comes, and a note alone starts no turn", () => {
    const log = new Story();
    log.add("note.added");
    expect(log.next).toEqual([]);
    log.add("message.received", { trace: "t" });
    expect(log.record()).toEqual([{ type: "turn.started", data: { trace: "t" } }]);
  });

  test("a compaction goes before the next turn", () => {
    const log = new Story();
    log.add("message.received");
    log.add("compaction.requested");
    expect(log.next).toEqual(["prepare"]);
    const request = log.add("model.requested", { purpose: "compaction" });
    expect(log.next).toEqual([`ask ${request}`]);
    log.add("model.replied", { usage: usage() });
    log.add("context.replaced", { cause: "compacted", keep: 1, from: 1 });
    expect(log.next).toEqual(["turn.started"]);
  });

  test("an order is a turn of one call, which a message does not join", () => {
    const log = new Story();
    const order = log.add("order.received", { tool: "pay", by: "ann", trace: "t", resumes: "c1", origin: "c0" });
    expect(log.record().map(({ data }) => data)).toEqual([
      { order, trace: "t" },
      { kind: "tool", name: "pay", hash: "", order, by: "ann", resumes: "c1", origin: "c0" },
    ]);
    const [call] = Object.values(log.state.calls);
    expect([call.input, log.state.pending]).toEqual([order, []]);
    log.add("message.received");
    const answer = log.finish(call.id);
    expect(log.next).toEqual([`conclude ${answer}`]);
  });

  test("an order waits for the turn's end, and outlasts an interrupt", () => {
    const log = inTurn();
    const seq = log.add("order.received", { tool: "pay" });
    log.add("interrupt.received");
    expect(log.state.pending[1]).toMatchObject({ seq, kind: "order", mode: "queue" });
  });

  test.for([false, true])("a call that an interrupt left in doubt holds up the next turn (ordered: %s)", (ordered) => {
    const log = inTurn();
    const call = log.start(log.step(ordered ? { order: 1 } : {})[0]);
    log.add("interrupt.received");
    log.record();
    log.add("call.lost", { call, cause: "cancelled" });
    log.record();
    expect(log.next).toEqual(["turn.ended interrupted"]);
    log.record();
    log.add("message.received");
    expect(log.next).toEqual([]);
    const wait = log.state.calls[call].wait.id;
    log.add("wait.answered", { wait, answer: "retry" });
    expect(log.next).toEqual([`review ${call}`]);
    log.finish(call);
    expect(log.next).toEqual(["turn.started"]);
  });

  test("after a failure nothing happens until another process takes the session", () => {
    const log = inTurn();
    log.request();
    log.add("run.failed", { code: "x", message: "" });
    expect(log.next).toEqual([]);
    log.add("epoch.opened");
    expect(log.next).toEqual(["prepare"]);
  });
});

describe("steps", () => {
  test("a turn prepares, asks and concludes", () => {
    const log = inTurn();
    expect(log.next).toEqual(["prepare"]);
    const request = log.request();
    expect(log.next).toEqual([`ask ${request}`]);
    const answer = log.add("model.replied", { usage: usage() });
    expect(log.next).toEqual([`conclude ${answer}`]);
  });

  test.for([
    ["message.received", {}, "prepare"],
    ["message.received", { queue: true }, "conclude"],
    ["note.added", {}, "conclude"],
    ["note.added", { correction: true }, "prepare"],
    ["order.received", { tool: "pay" }, "conclude"],
  ])("after the answer, %s with %o leads to %s", ([type, data, next]) => {
    const log = inTurn();
    log.reply();
    log.add("note.added");
    log.add(type, data);
    expect(log.effects.map(({ type }) => type)).toEqual([next]);
  });

  test.for(["paused", "refused", "interrupted"])("a reply that is %s is no answer", (flag) => {
    const log = inTurn();
    log.reply({ [flag]: true });
    expect(log.next).toEqual(["prepare"]);
  });

  test.for(["epoch.opened", "config.changed", "model.overflowed"])("after %s a request is prepared anew", (type) => {
    const log = inTurn();
    log.request();
    log.add(type, { limits: {} });
    expect(log.next).toEqual(["prepare"]);
  });

  test("an interrupt ends the turn, keeps the reply so far, and holds back what was sent before it", () => {
    const log = inTurn();
    const first = log.reply({ paused: true });
    const answer = log.reply({ paused: true });
    log.add("message.received");
    log.add("interrupt.received");
    expect(log.record()).toEqual([{ type: "turn.ended", data: { status: "interrupted", answer, earlier: [first] } }]);
    expect(log.next).toEqual([]);
  });

  test("a queued message outlasts an interrupt", () => {
    const log = inTurn();
    log.add("message.received", { queue: true });
    log.add("interrupt.received");
    log.record();
    expect(log.next).toEqual(["turn.started"]);
    log.record();
    expect(log.state.pending.map(({ mode }) => mode)).toEqual(["held", "join"]);
  });
});

describe("limits", () => {
  const work = (log, { status = "ok", spent = usage(), hash } = {}) => {
    log.reply({ calls: 1, usage: spent });
    log.finish(log.call(hash && { hash }), status);
  };

  test.for([
    ["steps", {}, 2],
    ["tokens", { spent: usage(1, 0) }, 2],
    ["cost", { spent: usage(1, 1, 1) }, 2],
    ["failures", { status: "error" }, 2],
    ["repeats", { hash: "same" }, 3],
  ])("a limit of two on %s ends the turn when it is reached, and no sooner", ([name, step, steps]) => {
    const log = inTurn({ [name]: 2 });
    for (let n = 0; n < steps; n++) {
      expect(log.next).toEqual(["prepare"]);
      work(log, step);
    }
    expect(log.next).toEqual([`turn.ended limit limit-${name}`]);
    expect(log.record()[0].data.error.message).toMatch(new RegExp(`2.* raise the "${name}" limit`));
  });

  test("a success, or a new message, resets the failures and the repeats", () => {
    const log = inTurn({ failures: 2, repeats: 2 });
    for (const status of ["error", "ok", "error"]) work(log, { status });
    for (const hash of ["a", "a", "b", "b"]) work(log, { hash, status: hash === "a" ? "ok" : "denied" });
    expect(log.state.turn.spent).toMatchObject({ failures: 2, repeats: 1 });
    log.add("note.added");
    log.request();
    expect(log.state.turn.spent).toMatchObject({ failures: 2, repeats: 1 });
    log.add("message.received");
    log.request();
    expect(log.state.turn.spent).toMatchObject({ failures: 0, repeats: 0 });
  });

  test("a cycle of sixteen calls is a repeat, and one of seventeen is not", () => {
    const repeats = (length) => {
      const log = inTurn();
      for (let n = 0; n <= length; n++) work(log, { hash: `${n % length}:` });
      return log.state.turn.spent.repeats;
    };
    expect([repeats(16), repeats(17)]).toEqual([1, 0]);
  });

  test("the same call with another result is no repeat", () => {
    const log = inTurn();
    for (const hash of ["1", "2"]) log.finish(log.step({ hash: "same" })[0], "ok", { hash });
    expect(log.state.turn.spent.repeats).toBe(0);
  });

  test("an unknown price ends a turn only under a cost limit", () => {
    const next = (limits, spent) => {
      const log = inTurn(limits);
      work(log, { spent });
      return log.next;
    };
    expect(next({ cost: 5 }, usage(1))).toEqual(["turn.ended limit limit-cost"]);
    expect([next({}, usage(1)), next({ cost: 5 }, usage())]).toEqual([["prepare"], ["prepare"]]);
  });

  test("a limit that allows no step does not start turn after turn", () => {
    const log = inTurn({ steps: 0 });
    expect(log.next).toEqual(["interrupt.received limit-steps"]);
    log.record();
    expect(log.next).toEqual(["turn.ended limit limit-steps"]);
    log.record();
    expect(log.next).toEqual([]);
  });

  test("the time limit counts running time, and neither waits nor jumps of the clock", () => {
    const log = inTurn({ time: 500 });
    expect(log.next).toEqual(["prepare", "alarm 1500"]);
    log.now = 1100;
    const wait = log.wait(log.step({})[0], "approval");
    log.now = 5000;
    expect(log.next).toEqual([]);
    log.add("session.imported");
    log.now = 9000;
    log.add("epoch.opened");
    log.now = 20_050;
    log.add("clock.jumped", { by: 11_000 });
    log.add("wait.answered", { wait, answer: "approve" });
    log.now = 20_399;
    expect(log.next.at(-1)).toBe("alarm 20400");
    log.now = 20_400;
    expect(log.next).toEqual(["interrupt.received limit-time"]);
    expect(log.record()[0].data.limit.message).toMatch(/0\.5 seconds/);
  });

  test("an alarm beside running work does not hide it from the time limit", () => {
    const log = inTurn({ time: 500 });
    log.nestedWait(log.workflow(), "timer", { until: 9000 });
    expect(log.next.slice(1)).toEqual(["alarm 9000", "alarm 1500"]);
  });
});

describe("a step's calls", () => {
  const [READ, WRITE] = [{ readOnly: true }, {}];

  test("reads run side by side, and any other call alone, in the model's order", () => {
    const log = inTurn();
    const [a, b, c, d] = log.step(READ, READ, WRITE, READ);
    expect(log.next).toEqual([`review ${a}`, `review ${b}`]);
    log.finish(a);
    log.start(b);
    expect(log.next).toEqual([`run ${b}`]);
    log.finish(b);
    expect(log.next).toEqual([`review ${c}`]);
    log.finish(c);
    expect(log.next).toEqual([`review ${d}`]);
    log.finish(d);
    expect(log.next).toEqual(["prepare"]);
  });

  test("a call that follows from another goes before the rest, and counts against no limit", () => {
    const log = inTurn();
    const [first, second] = log.step(WRITE, WRITE);
    log.finish(first);
    const hook = log.call({ follows: first, name: "hook" });
    expect(log.next).toEqual([`review ${hook}`]);
    log.start(second);
    expect(log.next).toEqual([`review ${hook}`, `run ${second}`]);
    log.finish(hook, "error");
    expect([log.state.turn.spent.failures, log.state.lastTool]).toEqual([0, "work"]);
  });

  test("while one call waits for approval, the later ones are reviewed for theirs, and none starts", () => {
    const log = inTurn();
    const [a, b, c] = log.step(WRITE, WRITE, READ);
    log.wait(a, "approval");
    expect(log.next).toEqual([`review ${b} ahead`, `review ${c} ahead`]);
    log.add("call.reviewed", { call: c });
    const wait = log.wait(b, "approval");
    log.add("wait.answered", { wait, answer: "approve" });
    expect(log.next).toEqual([]);
  });

  test("a call that waits for anything else has none reviewed ahead", () => {
    const log = inTurn();
    log.wait(log.step(WRITE, WRITE)[0], "unknown-outcome", { until: 1 });
    expect(log.next).toEqual([]);
  });

  test("an approval that expires is denied", () => {
    const log = inTurn();
    const [call] = log.step(WRITE);
    const wait = log.wait(call, "approval", { until: 1001 });
    expect(log.next).toEqual(["alarm 1001"]);
    log.now = 1001;
    expect(log.record()).toMatchObject([
      { data: { wait, answer: "deny", expired: true }, content: [{ text: expect.stringMatching(/expired/) }] },
    ]);
    const answered = log.state.seq;
    expect(log.record()).toEqual([{ type: "call.finished", data: { call, status: "denied", from: answered } }]);
  });

  test.for([
    ["done", "call.finished $ ok"],
    ["failed", "call.finished $ error"],
    ["retry", "review $"],
    ["deny", "call.finished $ unknown"],
  ])("a lost call that is answered with %s leads to: %s", ([answer, next]) => {
    const log = inTurn();
    const call = log.start(log.step(WRITE)[0]);
    log.add("epoch.opened");
    expect(log.next).toEqual([`wait.opened ${call} unknown-outcome`]);
    log.record();
    log.add("wait.answered", { wait: log.state.calls[call].wait.id, answer });
    expect(log.next).toEqual([next.replace("$", call)]);
  });

  test.for([
    ["epoch.opened", {}, "The process ended"],
    ["call.lost", { cause: "shutdown" }, "The process shut down"],
    ["call.lost", { cause: "timeout" }, "The call timed out"],
    ["call.lost", { cause: "cancelled" }, "The call was interrupted"],
    ["call.lost", { cause: "fault" }, "The call lost track"],
  ])("after %s with %o, the user is told how the call was lost", ([type, data, reason]) => {
    const log = inTurn();
    log.add(type, { call: log.start(log.step(WRITE)[0]), ...data });
    expect(log.record()[0].data.reason).toMatch(new RegExp(`^${reason}.*may or may not have taken effect`));
  });

  test("an interrupted turn stays open while an earlier owner's attempt may be running", () => {
    const log = inTurn();
    const call = log.start(log.step(WRITE)[0], "ask", { deadline: 4000 });
    log.add("interrupt.received");
    log.add("call.cancelled", { call });
    log.add("epoch.opened", { overlapping: true });
    expect(log.next).toEqual(["alarm 4000 busy"]);
  });

  test("a lost call is checked, and starts afresh if it did nothing", () => {
    const log = inTurn();
    const call = log.start(log.step(WRITE)[0], "check");
    log.add("epoch.opened");
    log.record();
    expect(log.next).toEqual([`check ${call}`]);
    log.add("epoch.opened");
    expect(log.next).toEqual([`call.started ${call}`]);
    log.record();
    log.add("call.reset", { call });
    expect(log.next).toEqual([`review ${call}`]);
    log.add("call.cancelled", { call });
    expect(log.next).toEqual([`call.finished ${call} cancelled`]);
  });

  test("a result is inspected once, even across a crash", () => {
    const log = inTurn();
    const call = log.start(log.step(WRITE)[0]);
    log.add("call.returned", { call, status: "error" });
    log.add("epoch.opened");
    expect([log.next, log.state.calls[call].status]).toEqual([[`inspect ${call}`], "error"]);
  });

  test("a failed attempt is tried again at its time, and a short wait keeps the process", () => {
    const log = inTurn();
    const call = log.start(log.step(WRITE)[0]);
    log.wait(call, "timer", { until: 1200, failures: 1, busy: true });
    expect(log.next).toEqual(["alarm 1200 busy"]);
    log.now = 1200;
    expect(log.next).toEqual([`review ${call}`]);
  });

  test("an interrupt cancels each call, and waits for the one that runs", () => {
    const log = inTurn();
    const [asking, running, later] = log.step(WRITE, WRITE, WRITE);
    log.wait(asking, "approval", { until: 9000 });
    log.start(running);
    log.add("interrupt.received");
    expect(log.next).toEqual([asking, running, later].map((call) => `call.cancelled ${call}`));
    log.record();
    expect(log.next).toEqual([
      `call.finished ${asking} cancelled`,
      `run ${running}`,
      `call.finished ${later} cancelled`,
    ]);
    log.record();
    log.finish(running);
    expect(log.next).toEqual(["turn.ended interrupted"]);
  });

  test("an interrupt does not call an earlier attempt's effect cancelled", () => {
    const log = inTurn();
    const call = log.start(log.step(WRITE)[0], "retry");
    log.add("epoch.opened");
    log.wait(call, "approval");
    log.add("call.cancelled", { call });
    expect(log.next).toEqual([`call.finished ${call} unknown`]);
  });

  test("an attempt that a user asked for outlasts the interrupt before it, but not one after it", () => {
    const retried = (isInterruptedFirst) => {
      const log = inTurn();
      const call = log.start(log.step(WRITE)[0]);
      if (isInterruptedFirst) log.add("call.cancelled", { call });
      log.add("wait.answered", { wait: log.wait(call, "unknown-outcome"), answer: "retry" });
      log.add("interrupt.received");
      return log.next[0].split(" ")[0];
    };
    expect([retried(true), retried(false)]).toEqual(["review", "call.cancelled"]);
  });
});

describe("background calls", () => {
  function detached(limits) {
    const log = inTurn(limits);
    const call = log.start(log.step({ name: "job" })[0]);
    log.add("call.detached", { call });
    return { log, call };
  }

  test("steps and other calls go on beside one, and the turn stays open for its result", () => {
    const { log, call } = detached();
    expect([log.next, log.state.lastTool]).toEqual([[`run ${call}`, "prepare"], "job"]);
    const [other] = log.step({});
    expect(log.next).toEqual([`run ${call}`, `review ${other}`]);
    log.finish(other);
    log.reply();
    expect(log.next).toEqual([`run ${call}`]);
    log.finish(call);
    expect(log.next).toEqual(["prepare"]);
  });

  test("the end of one that was cancelled asks for no step", () => {
    const { log, call } = detached();
    const answer = log.reply();
    log.add("call.cancelled", { call });
    log.finish(call, "cancelled");
    expect(log.next).toEqual([`conclude ${answer}`]);
    expect(log.state.pending).toMatchObject([{ kind: "note", mode: "held" }]);
  });

  test("the reply to its result is not joined to one that the output limit cut short", () => {
    const { log, call } = detached();
    log.reply({ cut: true });
    log.finish(call);
    log.reply();
    expect(log.state.turn.earlier).toBeUndefined();
  });

  test("a cut reply is still continued after a correction, and after a cancelled call's result", () => {
    const { log, call } = detached();
    const cut = log.reply({ cut: true });
    log.add("call.cancelled", { call });
    log.finish(call, "cancelled");
    log.add("note.added", { correction: true });
    log.reply();
    expect(log.state.turn.earlier).toEqual([cut]);
  });

  test("a jump of the clock does not lose it", () => {
    const { log, call } = detached();
    log.add("clock.jumped", { by: 5000 });
    expect(log.next).toEqual([`run ${call}`, "prepare"]);
  });

  test("its start counts as a call that succeeded", () => {
    const log = inTurn();
    const [failed, call] = log.step({}, {});
    log.finish(failed, "error");
    log.add("call.detached", { call });
    expect(log.state.turn.spent.failures).toBe(0);
  });

  test("a limit cancels it before the turn ends", () => {
    const { log, call } = detached({ steps: 1 });
    expect(log.next).toEqual([`run ${call}`, "interrupt.received limit-steps"]);
  });
});

describe("workflows", () => {
  test("nested calls run side by side, unless they name the same thing", () => {
    const log = inTurn();
    const parent = log.workflow();
    const [a, b, c, d] = ["x", "x", "y", undefined].map((exclusive) => log.call({ kind: "step", parent, exclusive }));
    const e = log.call({ kind: "spawn", parent });
    const f = log.call({ kind: "step", parent });
    const others = [`review ${c}`, `review ${d}`, `child ${e}`, `review ${f}`];
    expect(log.next).toEqual([`run ${parent}`, `review ${a}`, ...others]);
    log.finish(a);
    expect(log.next).toEqual([`run ${parent}`, `review ${b}`, ...others]);
  });

  test("a parked workflow is replayed only when it has something to hear or to do", () => {
    const log = inTurn();
    const parent = log.workflow();
    const [early, late] = [2000, 3000].map((until) => log.nestedWait(parent, "timer", { until }));
    log.add("call.parked", { call: parent });
    log.add("epoch.opened");
    expect(log.next).toEqual(["alarm 2000", "alarm 3000"]);
    log.now = 2000;
    expect(log.record()).toEqual([{ type: "call.started", data: { call: parent, recovery: "replay" } }]);
    expect(log.next).toEqual([`run ${parent}`, `call.finished ${early} ok`, "alarm 3000"]);
    log.record();
    log.add("call.parked", { call: parent });
    expect(log.next).toEqual(["alarm 3000"]);
    log.finish(late);
    expect(log.next).toEqual([`call.started ${parent}`]);
  });

  test.for([
    ["timer", "ok"],
    ["task", "ok"],
    ["signal", "error"],
    ["question", "error"],
  ])("a wait for a %s ends as %s at its time", ([kind, status]) => {
    const log = inTurn();
    const call = log.nestedWait(log.workflow(), kind, { until: 1000, name: "go" });
    expect(log.next[1]).toBe(`call.finished ${call} ${status}`);
  });

  test("each signal answers one wait of its name, in order, if it was sent in time", () => {
    const log = inTurn();
    const send = (name, sent) => log.add("signal.received", { name, sent });
    const [other, first, second] = [send("stop", 1), send("go", 500), send("go", 501)];
    const parent = log.workflow();
    log.nestedWait(parent, "task", { name: "go" });
    const [a, b, c] = [500, 500, undefined, undefined].map((until) =>
      log.nestedWait(parent, "signal", { name: "go", until }),
    );
    expect(log.record().map(({ data }) => data)).toEqual([
      { call: a, status: "ok", from: first },
      { call: b, status: "error" },
      { call: c, status: "ok", from: second },
    ]);
    expect(log.state.signals.map(({ seq }) => seq)).toEqual([other]);
  });

  test("cancelling a workflow reaches its nested calls, but not a compensation", () => {
    const log = inTurn();
    const parent = log.workflow();
    const step = log.call({ kind: "step", parent });
    const undo = log.call({ kind: "undo", parent, shielded: true });
    log.add("call.cancelled", { call: parent });
    expect(log.next).toEqual([`run ${parent}`, `call.cancelled ${step}`, `review ${undo}`]);
    log.record();
    expect(log.next).toEqual([`run ${parent}`, `call.finished ${step} cancelled`, `review ${undo}`]);
  });

  test("a cancelled workflow that a user retries is replayed, and still cancelled, so that it compensates", () => {
    const log = inTurn();
    const call = log.workflow();
    log.add("call.cancelled", { call });
    log.add("wait.answered", { wait: log.wait(call, "unknown-outcome"), answer: "retry" });
    expect(log.record()).toEqual([{ type: "call.started", data: { call, recovery: "replay" } }]);
    expect(log.state.calls[call].cancelled).toBe(true);
  });

  test("a workflow's end closes its nested calls at every depth, and no others", () => {
    const log = inTurn();
    const [outer, sibling] = log.step({}, {});
    const inner = log.start(log.call({ parent: log.start(outer, "replay") }), "replay");
    log.nestedWait(inner, "timer");
    log.finish(outer);
    expect(Object.keys(log.state.calls)).toEqual([sibling]);
  });
});

describe("subagents", () => {
  const ASKS = { id: "w7", kind: "approval" };

  function withChild(wait = {}) {
    const log = inTurn();
    const call = log.nestedWait(log.workflow(), "child", wait);
    return { log, call, next: () => log.next.slice(1), wait: log.state.calls[call].wait.id };
  }

  test("a child is driven until it waits, and again once it is answered", () => {
    const { log, call, next, wait } = withChild();
    expect([next(), log.state.turn.spent.children]).toEqual([[`child ${call}`], 1]);
    log.report(call);
    expect(next()).toEqual([`child ${call}`]);
    log.report(call, { waiting: [ASKS, { ...ASKS, id: "w8" }] });
    expect(next()).toEqual([]);
    const seen = log.add("wait.answered", { wait: `${wait}.w7`, answer: "approve" });
    expect([next(), log.state.calls[call].child.waiting]).toEqual([[`child ${call}`], [{ ...ASKS, id: "w8" }]]);
    log.report(call, { waiting: [ASKS], seen });
    expect(next()).toEqual([]);
  });

  test("a sleeping child is woken at its time, or by a signal that it waits for", () => {
    const { log, call, next, wait } = withChild();
    log.report(call, { waiting: [ASKS, { id: "w9", kind: "signal", name: "go" }], wakeAt: 1001 });
    expect(next()).toEqual(["alarm 1001"]);
    log.now = 1001;
    expect(next()).toEqual([`child ${call}`]);
    log.now = 1000;
    const other = log.add("signal.received", { name: "stop", sent: 1 });
    const signal = log.add("signal.received", { name: "go", sent: 1 });
    expect(next()).toEqual([`child ${call}`]);
    log.add("wait.answered", { wait: `${wait}.w9`, answer: "done", signal });
    expect(log.state.signals.map(({ seq }) => seq)).toEqual([other]);
  });

  test("a child that is out of time is cancelled, and then driven to its end", () => {
    const { log, call, next } = withChild({ until: 1500 });
    expect(next()).toEqual([`child ${call}`, "alarm 1500"]);
    log.report(call, { waiting: [ASKS] });
    expect(next()).toEqual(["alarm 1500"]);
    log.now = 1500;
    expect(next()).toEqual([`call.cancelled ${call}`]);
    log.record();
    expect(next()).toEqual([`child ${call}`]);
  });

  test("a child's usage counts once, however often it is reported", () => {
    const { log, call } = withChild();
    log.report(call, { usage: { inputTokens: 10, cachedTokens: 4, outputTokens: 1, cost: 1 } });
    log.report(call, { usage: { inputTokens: 30, cachedTokens: 9, outputTokens: 2, cost: 3 } });
    expect(log.state.usage).toEqual({ inputTokens: 30, cachedTokens: 9, outputTokens: 2, cost: 3 });
    expect([log.state.turnUsage, log.state.turn.spent]).toMatchObject([log.state.usage, { tokens: 32, cost: 3 }]);
  });
});

describe("lost attempts", () => {
  /** Kills the process in the call's attempt, and gives what the next one decides. */
  function crash(log, call, recovery = "retry", data = {}) {
    log.start(call, recovery);
    log.add("epoch.opened", data);
    return log.next[0].split(" ")[0];
  }

  test("a call that is lost three times waits for a user, whose retry gives it three more", () => {
    const log = inTurn();
    const [call] = log.step({});
    for (let round = 0; round < 2; round++) {
      expect([1, 2, 3].map(() => crash(log, call))).toEqual(["review", "review", "wait.opened"]);
      expect(log.record()[0].data.reason).toMatch(/lost 3 times/);
      log.add("wait.answered", { wait: log.state.calls[call].wait.id, answer: "retry" });
    }
  });

  test("a wait for approval does not start the count again", () => {
    const log = inTurn();
    const [call] = log.step({});
    crash(log, call);
    log.wait(call, "approval");
    expect([log.state.calls[call].losses, log.state.turn.spent.children]).toEqual([1, 0]);
  });

  test("a shutdown does not count against a call, and a timeout does", () => {
    const log = inTurn();
    const [call] = log.step({});
    for (const cause of ["shutdown", "timeout", "shutdown"]) log.add("call.lost", { call: log.start(call), cause });
    expect(log.state.calls[call].losses).toBe(1);
  });

  test("what is known of a lost attempt becomes its result", () => {
    const log = inTurn();
    const call = log.start(log.step({})[0], "report");
    const from = log.add("call.lost", { call, cause: "timeout" }, [{ type: "text", text: "Half." }]);
    expect(log.record()[0].data).toEqual({ call, status: "unknown", from });
  });

  test.for([
    ["a nested call ends", (log, parent) => log.finish(log.call({ parent }))],
    ["it parks", (log, call) => log.add("call.parked", { call })],
    ["an attempt fails cleanly", (log, call) => log.wait(call, "timer", { failures: 1 })],
  ])("the count starts again when %s", ([, progress]) => {
    const log = inTurn();
    const [call] = log.step({});
    crash(log, call, "replay");
    progress(log, log.start(call, "replay"));
    expect(log.state.calls[call].losses).toBe(0);
  });

  test("a workflow is blamed for a crash only if none of its nested calls can be", () => {
    const losses = (nest) => {
      const log = inTurn();
      const parent = log.workflow();
      nest(log, parent);
      log.add("epoch.opened");
      return log.state.calls[parent].losses;
    };
    expect([
      losses((log, parent) => log.start(log.call({ kind: "step", parent }))),
      losses((log, parent) => log.nestedWait(parent, "child")),
      losses((log, parent) => log.report(log.nestedWait(parent, "child"), { waiting: [{ id: "w1" }] })),
      losses((log, parent) => log.nestedWait(parent, "timer")),
    ]).toEqual([0, 0, 1, 1]);
  });

  test("an attempt whose owner may still be alive is left alone until its deadline", () => {
    const next = (epoch) => {
      const log = inTurn();
      log.start(log.step({})[0], "report", { deadline: 4000 });
      log.add("epoch.opened", epoch);
      return log.next[0];
    };
    expect([next({ overlapping: true }), next({})]).toEqual(["alarm 4000 busy", expect.stringMatching(/unknown$/)]);
  });
});
