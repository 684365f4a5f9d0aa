// Each stage of the gateway alone: what it is given, and the events that it returns.
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { json, text, textOf } from "../../src/core/content.ts";
import { PerdureError } from "../../src/core/errors.ts";
import { editNote, plainApprovals } from "../../src/tools/approval.ts";
import { decode, decodeThrown, encode, loadCodec, wasThrown } from "../../src/tools/codec.ts";
import { content, NeverBegan, OutcomeUnknown } from "../../src/tools/context.ts";
import { check, execute, inspect, review, reviewedInput, unknownTool } from "../../src/tools/gateway.ts";
import { Stop } from "../../src/tools/stop.ts";

const NOW = 1000;
const fail = (error) => () => Promise.reject(error);
const never = () => new Promise(() => {});
const tick = () => new Promise(setImmediate);

/** A call to the tool `pay`, on a clock that only `elapse` moves. `heard` gets all that the call tells its session. */
function callOf({ tool, call, ctx: given, extensions = [], permissions, input = { to: "ann" }, ...rest } = {}) {
  const heard = [];
  const timers = new Set();
  const tell = (name) => (value) => void heard.push([name, value]);
  const stop = new Stop();
  const ctx = {
    ...{ attempt: 1, taint: {}, recall() {}, signal: stop.signal },
    ...{ note: tell("note"), notice: tell("notice"), addTaint: tell("taint"), ...given },
  };
  return {
    call: { id: "c1", kind: "tool", name: "pay", ...call },
    tool: { name: "pay", description: "", run: () => "Paid.", ...tool },
    content: [json(input)],
    authorities: [{ ctx, extensions, permissions }],
    guardrails: [],
    clock: {
      now: () => NOW,
      after(wait, fire) {
        const timer = { wait, fire };
        timers.add(timer);
        return () => timers.delete(timer);
      },
    },
    /** Fires the only timer, and gives how long it was set for. */
    async elapse() {
      await tick();
      expect(timers.size).toBe(1);
      const [timer] = timers;
      timers.clear();
      timer.fire();
      return timer.wait;
    },
    ...{ ctx, stop, heard, timers, isWanted: () => true, synced: tell("synced"), withhold: tell("withheld"), ...rest },
  };
}

/** The one event of a stage, as its type, data and text. */
async function only(stage) {
  const events = await stage;
  expect(events).toHaveLength(1);
  const [{ type, data, content }] = events;
  expect(data.call).toBe("c1");
  return { type, ...data, text: textOf(content), content };
}
const reviewOf = (options, ahead) => only(review(callOf(options), ahead));
const runOf = (options) => only(execute(callOf(options)));
const finished = (status, words = "") => ({ type: "call.finished", status, text: expect.stringContaining(words) });
const started = { type: "call.started" };
const asking = { type: "wait.opened", kind: "approval" };

describe("a call's input", () => {
  const schema = z.object({ to: z.string().toUpperCase() });

  test.each([
    [{ call: { cut: true } }, "output limit"],
    [{ content: [text("{")] }, "not a valid JSON object"],
    [{ tool: { input: schema }, input: {} }, "schema of pay"],
  ])("is refused by every stage if it is wrong (%#)", async (options, words) => {
    expect([await reviewOf(options), await runOf(options)]).toMatchObject(Array(2).fill(finished("error", words)));
    await expect(reviewedInput(callOf(options))).rejects.toThrow(words);
  });

  test("may be text where code or a user gives it, or nothing", async () => {
    for (const call of [{ parent: "c0" }, { ordered: true }])
      expect(await reviewedInput(callOf({ call, content: [text("a")] }))).toBe("a");
    expect(await reviewedInput(callOf({ content: [] }))).toBeUndefined();
  });

  test("is parsed once for a review and its attempt, and again if it has changed or is tried again", async () => {
    let parses = 0;
    const context = callOf({ tool: { input: schema.refine(() => ++parses) } });
    await review(context);
    expect([await reviewedInput(context), parses]).toEqual([{ to: "ANN" }, 1]);
    expect([await reviewedInput(context), parses]).toEqual([{ to: "ANN" }, 2]);
    await review(context);
    expect(await reviewedInput({ ...context, content: [json({ to: "bob" })] })).toEqual({ to: "BOB" });
  });

  test("is a copy, so a tool cannot change the log", async () => {
    const context = callOf({ tool: { run: (input) => Object.assign(input, { to: "eve" }) } });
    await execute(context);
    expect(context.content).toEqual([json({ to: "ann" })]);
  });

  test("keeps its exact value where the schema takes that, and is otherwise its JSON", async () => {
    await loadCodec();
    const date = new Date(0);
    const inputFor = (input) => reviewedInput(callOf({ tool: { input }, content: encode({ date }) }));
    const schemas = [undefined, z.object({ date: z.date() }), z.object({ date: z.string() }), { type: "object" }];
    const expected = [date, date, date.toISOString(), date.toISOString()].map((date) => ({ date }));
    expect(await Promise.all(schemas.map(inputFor))).toEqual(expected);
    await expect(inputFor(z.object({ date: z.number() }))).rejects.toThrow(/Date/);
  });

  test("a call to no tool is told the visible ones", async () => {
    const { call } = callOf();
    const tools = [{ name: "a" }, { name: "secret", hidden: true }, { name: "b" }];
    expect(await only(unknownTool(call, tools))).toMatchObject(finished("error", "these: a, b."));
    expect(await only(unknownTool({ ...call, loss: {} }, []))).toMatchObject(finished("unknown", "without calling"));
  });
});

describe("a review", () => {
  test.each([
    [{}, {}, "ask", NOW + 300_000],
    [{}, { readOnly: true }, "retry", undefined],
    [{ recovery: "replay" }, {}, "replay", undefined],
    [{ recovery: "report", timeout: "1s" }, { readOnly: true }, "report", NOW + 1000],
    [{ recovery() {} }, {}, "check", NOW + 300_000],
  ])("logs how the attempt is recovered (%#)", async (tool, call, recovery, deadline) => {
    expect(await reviewOf({ tool, call })).toMatchObject({ ...started, recovery, deadline });
  });

  test("ahead of its turn starts nothing", async () => {
    expect(await reviewOf({}, true)).toMatchObject({ type: "call.reviewed" });
  });

  test("ahead of its turn still asks for an approval, so that a step's approvals come together", async () => {
    expect(await reviewOf({ tool: { approval: true } }, true)).toMatchObject(asking);
  });

  test("shows the call to guardrails once, when it is on disk, each as the last left it", async () => {
    const seen = [];
    const guardrails = [
      { afterCall() {} },
      { beforeCall: ({ input }) => ({ rewrite: { ...input, n: 1 }, note: "Capped." }) },
      { beforeCall: (call) => void seen.push(call) },
    ];
    const context = callOf({ guardrails });
    expect(await only(review(context))).toMatchObject({ type: "call.reviewed", text: '{"to":"ann","n":1}' });
    expect(context.heard).toEqual([
      ["synced", undefined],
      ["note", "Capped."],
    ]);
    expect(await reviewOf({ guardrails, call: { reviewed: true } })).toMatchObject(started);
    expect(seen).toEqual([{ tool: "pay", input: { to: "ann", n: 1 } }]);
    expect(await reviewOf({ guardrails: guardrails.slice(2) })).toMatchObject({ content: undefined });
  });

  test.each([
    [{ name: "cap", beforeCall: () => ({ block: "Too much." }) }, 'The guardrail "cap" blocked it: Too much.'],
    [{ beforeCall: fail(new Error("Down.")) }, "A guardrail failed, which blocks it: Down."],
    [
      { beforeCall: () => ({ blocked: "Too much." }) as never },
      'A guardrail failed, which blocks it: Its verdict has the unknown option "blocked". Did you mean "block"?',
    ],
  ])("is stopped by a guardrail that blocks or fails (%#)", async (guardrail, words) => {
    expect(await reviewOf({ guardrails: [guardrail] })).toMatchObject(finished("denied", words));
  });

  test("waits for its limits, and starts only with a place under them", async () => {
    const tool = { limit: { name: "mail" }, rateLimit: { calls: 1, per: 50 } };
    expect(await reviewOf({ tool, admit: async () => true })).toMatchObject(started);
    const second = callOf({ tool, call: { failures: 2 }, admit: async () => ({ notBefore: 9 }) });
    const [waiting, waited] = await Promise.all([only(review(second)), second.elapse()]);
    const wait = { type: "wait.opened", kind: "timer", until: 9, failures: 2, reason: expect.stringContaining("mail") };
    expect([waiting, waited]).toMatchObject([wait, 50]);
    expect(await review(callOf({ tool: { limit: tool.limit }, admit() {} }))).toEqual([]);
  });

  test("tells extensions of a start, and taints the session before it", async () => {
    const starts = [];
    const extensions = [{}, { beforeStart: ({ tool, input }) => starts.push([tool.name, input]) }];
    const taints = [{ private: true }, { untrusted: true }].map(async (traits) => {
      const context = callOf({ tool: { traits }, extensions });
      await review(context);
      return context.heard;
    });
    expect(await Promise.all(taints)).toEqual([[["taint", { private: "pay" }]], [["taint", { untrusted: "pay" }]]]);
    expect(starts).toEqual(Array(2).fill(["pay", { to: "ann" }]));
  });

  test("fails the call if an extension throws, unless it is the store that failed", async () => {
    const throwing = (code) => ({ extensions: [{ beforeStart: fail(new PerdureError(code, "No.")) }] });
    expect(await reviewOf(throwing("no-store-"))).toMatchObject(finished("error", "No."));
    await expect(review(callOf(throwing("store-full")))).rejects.toThrow("No.");
  });
});

describe("permission", () => {
  const DENIED = finished("denied");
  const wants = (reason, rules) => () => ({ verdict: "ask", reason, rules });
  const BOTH = { taint: { private: "read", untrusted: "fetch" } };
  const SENDS = { traits: { sends: true } };
  const GRANTED = { recall: () => ["pay", "net", "not a rule"] };

  test.each([
    ["a mask", { extensions: [{}, { mask: () => "Not now." }] }, finished("denied", "Not now.")],
    ["a mask that gives no reason", { extensions: [{ mask: () => true }] }, finished("denied", "cannot be used")],
    ["an extension with no objection", { extensions: [{}, { mask() {} }, { permit() {} }] }, started],
    ["an extension's refusal", { extensions: [{ permit: () => ({ verdict: "deny", reason: "" }) }] }, DENIED],
    ["an extension's ask", { extensions: [{ permit: ({ input }) => wants(input.to)() }] }, { reason: "ann" }],
    ["a deny rule on the input", { permissions: { deny: ["pay(ann)"] }, tool: { permit: fail() } }, DENIED],
    ["a rule on a subject", { permissions: { deny: ["read(a)"] }, tool: { subjects: () => [PATH] } }, DENIED],
    ["a rule that needs no subjects", { permissions: { deny: ["x"] }, tool: { subjects: fail() } }, started],
    ["an ask rule", { permissions: { ask: ["pay"] }, tool: { subjects: () => [PATH] } }, { rules: ["pay(./a)"] }],
    ["a level", { permissions: { when: "changes" }, tool: { subjects: () => [PATH] } }, { rules: ["pay(./a)"] }],
    ["a level, for a read", { permissions: { when: "changes" }, tool: { readOnly: true } }, started],
    ["approval", { tool: { approval: true } }, { ...asking, rules: ["pay"] }],
    ["approval of a subject", { tool: { approval: true, subjects: () => [PATH] } }, { rules: ["pay(./a)"] }],
    ["approval that a rule gives", { tool: { approval: true }, permissions: { allow: ["pay(ann)"] } }, started],
    ["approval that was granted", { tool: { approval: true }, ctx: GRANTED }, started],
    ["approval with nobody to ask", { tool: { approval: true }, permissions: { when: "never" } }, DENIED],
    ["a tool's ask that was granted", { tool: { permit: wants("", ["net"]) }, ctx: GRANTED }, started],
    ["a tool's ask that is denied", { tool: { permit: wants("", ["net"]) }, permissions: { deny: ["net"] } }, DENIED],
    ["the same beside no opinion", { tool: { permit: wants("", ["net"]) }, extensions: [{}], ctx: GRANTED }, started],
    ["an irreversible tool", { tool: { irreversible: true }, ctx: GRANTED }, { reason: "pay cannot be undone." }],
    ["a send with both taints", { tool: SENDS, ctx: BOTH }, { reason: expect.stringMatching(/from read.*from fetch/) }],
    ["a send with private data", { tool: SENDS, ctx: { taint: { private: "read" } } }, started],
    ["a send with untrusted content", { tool: SENDS, ctx: { taint: { untrusted: "fetch" } } }, started],
    ["no send with both taints", { tool: { traits: {} }, ctx: BOTH }, started],
    [
      "an ask beside one that was granted",
      { tool: { irreversible: true, permit: wants("Net.", ["net"]) }, extensions: [{ permit() {} }], ctx: GRANTED },
      { reason: "Net. pay cannot be undone." },
    ],
  ])("under %s", async (_, options, expected) => {
    expect(await reviewOf(options)).toMatchObject(expected);
  });

  test("of a child: every parent's rules bind, and only the topmost one's allow rules and any grants count", async () => {
    const under = (own, parent, options = { tool: { approval: true } }) => {
      const context = callOf({ ...options, permissions: own });
      context.authorities.push(
        { extensions: [], ctx: { recall() {} } },
        { extensions: [], ctx: { recall() {} }, ...parent },
      );
      return only(review(context));
    };
    const allows = { allow: ["pay"] };
    expect([
      await under(allows, {}),
      await under({}, { permissions: allows }),
      await under({}, { ctx: GRANTED }),
      await under({}, { permissions: { when: "never" } }),
      await under(undefined, { permissions: { deny: ["pay(ann)"] } }, {}),
      await under({}, { permissions: { deny: ["pay(ann)"] } }, {}),
    ]).toMatchObject([asking, started, started, DENIED, DENIED, DENIED]);
  });
});

const PATH = { kind: "path", path: "/app/a", root: "/app", access: "read" };

describe("an approval", () => {
  const tool = { approval: true };

  test("holds only for the tool, the input and the reason that were shown", async () => {
    const { binds: approved } = await reviewOf({ tool });
    const again = (more = {}, options = {}) => reviewOf({ tool: { ...tool, ...more }, call: { approved }, ...options });
    expect([
      await again(),
      await again({}, { input: { to: "bob" }, asked: [json({ to: "ann" })] }),
      await again({}, { input: { to: "bob" } }),
      await again({ description: "Other." }),
      await again({ input: { type: "object", title: "Other" } }),
      await again({ irreversible: true }),
      await again({ approver: "user" }),
    ]).toMatchObject([started, started, ...Array(5).fill(asking)]);
    const forUser = (to) => reviewOf({ tool: { ...tool, approver: "user" }, input: { to } });
    expect((await forUser("ann")).binds).not.toBe((await forUser("bob")).binds);
  });

  test("has the preview, the schema and the time that it expires", async () => {
    const input = { type: "object" };
    const shown = await reviewOf({ tool: { ...tool, input, preview: ({ to }) => to, approvalTimeout: "1s" } });
    expect(shown).toMatchObject({
      until: NOW + 1000,
      content: [text("ann"), { type: "detail", kind: "input-schema", value: input }],
    });
    expect(await reviewOf({ tool })).toMatchObject({ until: undefined, content: [{ type: "detail" }] });
    expect((await reviewOf({ tool: { ...tool, preview: fail(new Error("Gone.")) } })).text).toMatch(/no preview: Gone/);
  });

  test("is for an end user only if nothing but the tool asks", async () => {
    const [plain, other] = [1, 2].map(() => () => ({ verdict: "ask", reason: "" }));
    plainApprovals.add(plain);
    const approver = async (more, permissions) =>
      (await reviewOf({ tool: { ...tool, approver: "user", ...more }, permissions })).approver;
    expect([await approver({ irreversible: true }), await approver({ permit: plain })]).toEqual(["user", "user"]);
    const forStaff = [approver({ permit: other }), approver({}, { ask: ["pay"] }), approver({ approver: undefined })];
    expect(await Promise.all(forStaff)).toEqual([undefined, undefined, undefined]);
  });

  test("that changed the input is told to the model once, when the call starts or is refused", () => {
    const notes = (call, type) => editNote(callOf({ call }), [{ type: "record" }, { type }]);
    for (const type of ["call.started", "call.finished"])
      expect(notes({ edited: true }, type)).toMatchObject([
        { type: "note.added", content: [{ text: expect.stringContaining('{"to":"ann"}') }] },
      ]);
    const silent = [
      notes({}, "call.started"),
      notes({ edited: true }, "wait.opened"),
      notes({ edited: true, recovery: "ask" }, "call.started"),
    ];
    expect(silent).toEqual([[], [], []]);
  });
});

describe("an attempt", () => {
  const untilAborted =
    (end) =>
    (_, { signal }) =>
      new Promise((ended) => signal.addEventListener("abort", ended)).then(end);
  const lost = (cause, more) => ({ type: "call.lost", cause, lingering: undefined, ...more });

  test("that was stopped before it began does nothing, and keeps an earlier one's doubt", async () => {
    const stopped = (call) => {
      const context = callOf({ call, tool: { run: fail() } });
      context.stop.stop("cancelled");
      return only(execute(context));
    };
    expect([await stopped({}), await stopped({ loss: {} })]).toMatchObject([{ type: "call.reset" }, lost("shutdown")]);
  });

  test.each([
    ["returns", () => "Late.", {}, finished("ok", "Late.")],
    ["throws", fail(new Error("Aborted.")), {}, lost("timeout", { text: "" })],
    ["says what it knows", fail(new OutcomeUnknown("Half.")), {}, lost("timeout", { text: "Half." })],
    ["throws, as a read", fail(new Error("Aborted.")), { readOnly: true }, finished("error", "timed out")],
  ])("that %s after its timeout", async (_, end, call, expected) => {
    const context = callOf({ call, tool: { timeout: 70, run: untilAborted(end) } });
    expect(await Promise.all([only(execute(context)), context.elapse()])).toMatchObject([expected, 70]);
    expect(context.timers.size).toBe(0);
  });

  test("that ignores its signal is given up on, and cannot extend its time once stopped", async () => {
    const context = callOf({ call: { readOnly: true }, tool: { run: never } });
    const ended = only(execute(context));
    await tick();
    context.stop.stop("shutdown");
    context.ctx.keepAlive();
    expect([await context.elapse(), await ended]).toMatchObject([2000, lost("shutdown", { lingering: true })]);
  });

  test("that keeps itself alive gets its timeout afresh, until it ends", async () => {
    const run = async (_, ctx) => {
      const [first] = context.timers;
      ctx.keepAlive();
      return [context.timers.size, context.timers.has(first)];
    };
    const context = callOf({ tool: { run } });
    expect((await only(execute(context))).text).toBe("[1,false]");
    context.ctx.keepAlive();
    expect(context.timers.size).toBe(0);
  });

  test("that lost track of its effect is lost, and any other error is the call's result", async () => {
    expect(await runOf({ tool: { run: fail(new OutcomeUnknown("Sent?")) } })).toMatchObject(
      lost("fault", { text: "Sent?" }),
    );
    const failed = await runOf({ tool: { run: fail(new Error("No.")) } });
    expect(failed).toMatchObject({ ...finished("error", "No."), stack: expect.stringContaining("at "), content: [{}] });
    expect(await runOf()).not.toHaveProperty("stack");
  });

  test("that never began is tried three times, or until it is stopped, and is never in doubt", async () => {
    const tries = async (stopAfter) => {
      let count = 0;
      const waits = [];
      const run = () => {
        if (++count === stopAfter) context.stop.stop("cancelled");
        throw new NeverBegan("Refused.");
      };
      const context = callOf({ tool: { run } });
      context.clock.after = (wait, fire) => {
        if (wait < 2000) setImmediate(fire, waits.push(wait));
        return () => {};
      };
      expect(await only(execute(context))).toMatchObject(finished("error", "Refused."));
      return [count, waits];
    };
    expect([await tries(), await tries(1)]).toEqual([
      [3, [200, 1000]],
      [1, []],
    ]);
  });

  test("that failed waits in the log for its retry, if anyone still wants it", async () => {
    const retrying = (delay, options) =>
      runOf({ tool: { run: fail(new Error("No.")), retry: { attempts: 2, delay } }, ...options });
    const wait = { type: "wait.opened", kind: "timer", failures: 1, text: "No.", reason: "Attempt 1 failed." };
    expect([
      await retrying(60_000),
      await retrying(60_001),
      await retrying(1, { ctx: { attempt: 2 } }),
      await retrying(1, { isWanted: () => false }),
    ]).toMatchObject([
      { ...wait, until: NOW + 60_000, busy: true },
      { busy: undefined },
      finished("error"),
      finished("error"),
    ]);
  });
});

describe("a check of a lost attempt", () => {
  const UNKNOWN = { type: "wait.opened", kind: "unknown-outcome" };

  test.each([
    [({ to }) => ({ outcome: "done", output: to }), {}, finished("ok", "ann")],
    [() => ({ outcome: "report", output: "Half." }), {}, finished("unknown", "Half.")],
    [() => ({ outcome: "not-done" }), {}, { type: "call.reset" }],
    [() => ({ outcome: "not-done" }), { loss: { lingering: true } }, { ...UNKNOWN, content: undefined }],
    [() => ({ outcome: "unknown", output: "Maybe." }), {}, { ...UNKNOWN, text: "Maybe." }],
    [() => {}, {}, UNKNOWN],
    [fail(new Error("Down.")), {}, { ...UNKNOWN, text: expect.stringContaining("failed: Down.") }],
    [fail(new OutcomeUnknown("")), {}, { ...UNKNOWN, content: undefined }],
    ["ask", {}, { ...UNKNOWN, content: undefined }],
    [() => ({ outcome: "not-done" }), { cut: true }, UNKNOWN],
  ])("runs the call again only if it surely did nothing (%#)", async (recovery, call, expected) => {
    expect(await only(check(callOf({ tool: { recovery }, call })))).toMatchObject(expected);
  });

  test("that a shutdown stops is left to the next process", async () => {
    const context = callOf({ tool: { recovery: async () => Promise.reject(context.stop.stop("shutdown")) } });
    expect(await only(check(context))).toMatchObject({ type: "call.lost", cause: "shutdown" });
  });
});

describe("a result", () => {
  const returning = (value, options = {}) => runOf({ ...options, tool: { run: () => value, ...options.tool } });
  const STEP = { kind: "step", parent: "c0" };
  const hide = (parts) =>
    parts.map((part) => (part.type === "detail" ? part : text(textOf([part]).replace("key", "*"))));

  test("has a hash of what the model would see, and its cap if it is longer", async () => {
    const image = (data) => content(text("a"), { type: "image", mediaType: "image/png", data });
    const results = await Promise.all(
      ["a", "a", "ab", image("AAAA"), image("BBBB")].map((value) => returning(value, { cap: 1 })),
    );
    expect(new Set(results.map(({ hash }) => hash)).size).toBe(4);
    expect(results.slice(1, 3).map(({ cap }) => cap)).toEqual([undefined, 1]);
    expect(await returning("ab")).toMatchObject({ hash: undefined, cap: undefined });
  });

  test("gets the text of its files", async () => {
    const file = { type: "file", mediaType: "text/plain", data: btoa("Words.") };
    expect((await returning(content(text("a"), file))).content[1].text).toBe("Words.");
  });

  test("keeps exact values and errors' fields for code, and only for code", async () => {
    const value = new Map([[1, 2n]]);
    for (const call of [STEP, { ordered: true }])
      expect(decode((await returning(value, { call })).content)).toEqual(value);
    for (const call of [{}, { kind: "undo", parent: "c0" }])
      expect(decode((await returning(value, { call })).content)).not.toEqual(value);
    const tool = { run: fail(Object.assign(new Error("No."), { status: 402 })) };
    expect(wasThrown((await runOf({ tool, call: STEP })).content)).toBe(true);
    const judged = callOf({ tool, call: STEP, guardrails: [{}, { afterCall() {} }] });
    await execute(judged);
    expect(judged.heard).toEqual([["withheld", [text("No.")]]]);
  });

  test("that cannot be kept is reported, and fails only a workflow, which had no effect of its own", async () => {
    class Handle {
      #secret;
      read = () => this.#secret;
    }
    const tool = { kind: "tool", parent: "c0" };
    const results = [
      await returning(new Handle(), { call: STEP }),
      await returning(new Handle(), { call: tool, tool: { recovery: "replay" } }),
      await returning("a", { extensions: [{ shape: fail(new Error("Broken.")) }] }),
    ];
    expect(results).toMatchObject(["ok", "error", "ok"].map((status) => finished(status, "its result was lost")));
    expect(results.map(({ content }) => wasThrown(content))).toEqual([true, true, false]);
    expect(decodeThrown(results[0].content).code).toBe("invalid-value");
    expect([
      await returning(new Handle(), { call: tool }),
      await returning(1, { call: tool, tool: { recovery: "replay" } }),
    ]).toMatchObject([finished("ok", "{}"), finished("ok", "1")]);
  });

  test("loses its exact copy if an extension hid something in it, and only then", async () => {
    const extra = { type: "detail", kind: "diff", value: 1 };
    const kinds = async (word, options) =>
      (await returning(new Set([word]), { call: STEP, ...options })).content.map(({ kind, text }) => kind ?? text);
    const shape = (parts, { input }) => [...hide(parts), { ...extra, kind: input.to }];
    const [, exact] = await kinds("a");
    expect(await kinds("key", { extensions: [{}, { shape }] })).toEqual(['["*"]', "ann"]);
    expect(await kinds("key", { redactors: [{}, { redactStep: hide }] })).toEqual(['["*"]']);
    expect(await kinds("a", { redactors: [{ redactStep: hide }] })).toEqual(['["a"]', exact]);
  });

  test("stays out of the log until guardrails have judged it", async () => {
    const context = callOf({ guardrails: [{ afterCall() {} }] });
    expect(await only(execute(context))).toMatchObject({ type: "call.returned", status: "ok", content: undefined });
    expect(context.heard).toEqual([["withheld", [text("Paid.")]]]);
  });

  test("is not logged as returned before it is stored for guardrails", async () => {
    const context = callOf({ guardrails: [{ afterCall() {} }], withhold: never });
    expect(await Promise.race([execute(context), tick().then(() => "waits")])).toBe("waits");
  });

  describe("under guardrails", () => {
    const page = { type: "detail", kind: "output", value: { key: 1 } };
    async function judge(afterCall, call = {}) {
      const changes = [];
      const extensions = [{}, { afterGuardrails: (parts, { changed }) => changes.push(changed) && parts }];
      const context = callOf({ call, extensions, guardrails: [{}, { afterCall }] });
      return { ...(await only(inspect(context, [text("Paid."), page]))), changes, heard: context.heard };
    }
    const on =
      (words, verdict) =>
      ({ output }) =>
        output.includes(words) ? verdict : undefined;

    test("is passed, rewritten or withheld, and the effect stands", async () => {
      const echo = (call) => ({ rewrite: JSON.stringify(call) });
      expect([
        await judge(on("Paid", { note: "Seen." })),
        await judge(on("Paid", { block: "No." })),
        await judge(echo, { status: "error" }),
      ]).toMatchObject([
        { ...finished("ok"), content: [text("Paid."), page], changes: [false], heard: [["note", "Seen."]] },
        { ...finished("ok"), content: [{ text: expect.stringMatching(/withheld.*No\./) }], changes: [true], heard: [] },
        finished("error", '{"tool":"pay","input":{"to":"ann"},"output":"Paid.","status":"error"}'),
      ]);
    });

    test.each([{ block: "No." }, { rewrite: "Other." }])(
      "loses what is for the page if that gets %o",
      async (verdict) => {
        expect((await judge(on("key", verdict))).content).toEqual([text("Paid.")]);
      },
    );

    test("is judged when only a part is known", async () => {
      const guardrails = [{ afterCall: ({ status }) => ({ rewrite: status }) }];
      expect((await runOf({ guardrails, tool: { run: fail(new OutcomeUnknown("key")) } })).text).toBe("unknown");
    });
  });

  test("is logged even if an extension then fails", async () => {
    const last = (parts, { changed }) => [...parts, text(`${changed}`)];
    const context = callOf({
      extensions: [{ afterGuardrails: fail(new Error("Broken.")) }, { afterGuardrails: last }],
    });
    expect([await only(execute(context)), context.heard]).toMatchObject([
      finished("ok", "Paid.\nfalse"),
      [["notice", "Broken."]],
    ]);
  });
});

test("a result's text is cut to twenty million characters", async () => {
  const { length } = (await runOf({ tool: { run: () => "a".repeat(21e6) } })).text;
  expect(Math.round(length / 1e6)).toBe(20);
});
