import { describe, expect, test } from "vitest";
import { agent, codeMode, tool } from "../../../src/index.ts";
import { scriptedModel, virtualClock } from "../../../src/testing/index.ts";
import { until } from "../../support/world.ts";
import { echo, resultOf, scripting } from "./scripts.ts";

const MB = 2 ** 20;

function recorder(name: string, options: Partial<Parameters<typeof tool>[0]> = {}) {
  const seen: unknown[] = [];
  return { seen, tool: tool({ name, description: "", run: (input) => void seen.push(input), ...options }) };
}

describe("a script", () => {
  test("moves data between tools, and the model sees only what it prints and returns", async () => {
    const rows = tool({ name: "rows", description: "", readOnly: true, run: () => ["kept out", "é\0😀"] });
    const save = recorder("save");
    const code =
      "const rows = await tools.rows(); await tools.save({ rows }); console.log('a\\0', [1]); return rows.length";
    const { session, prompts } = await scripting([code], { tools: [rows, save.tool] });
    expect((await session.run("Go.")).text).toBe("a\\0 [1]\n2");
    expect(save.seen).toEqual([{ rows: ["kept out", "é\0😀"] }]);
    expect(prompts.join()).not.toContain("kept out");
  });

  test("reaches neither the host nor the agent's other tools", async () => {
    const other = recorder("other");
    const { tools } = codeMode({ tools: [echo] });
    const code = `
      const outer = tools.echo.constructor("return this")();
      console.log(["process", "require", "fetch", "setTimeout", "std", "os"].filter((name) => name in outer));
      await import("node:fs").catch(() => console.log("no modules"));
      await tools.other();`;
    const result = await resultOf(code, {}, { tools: [...tools, other.tool] });
    expect(result).toMatch(/\[\]\nno modules\n.*no tool named "other".*line 5/);
    expect(other.seen).toEqual([]);
  });

  test("is bound by schemas and by the agent's rules, and can catch a refusal", async () => {
    const drop = recorder("drop");
    const typed = recorder("typed", { input: { type: "object", required: ["id"] } });
    const code =
      "return Promise.all([tools.drop(), tools.typed(), tools.echo(3)].map((call) => call.catch((e) => e.code)))";
    const result = await resultOf(code, { tools: [echo, drop.tool, typed.tool] }, { permissions: { deny: ["drop"] } });
    expect(result).toContain('["denied","failed","failed"]\n[Failed calls: 3.');
    expect([drop.seen, typed.seen]).toEqual([[], []]);
  });

  test("runs reads side by side up to the limit and other calls alone, awaited or not", async () => {
    const running = new Set<unknown>();
    const widths = { read: [] as number[], write: [] as number[] };
    const slow = (name: keyof typeof widths) =>
      tool({
        name,
        description: "",
        readOnly: name === "read",
        async run(input) {
          widths[name].push(running.add(input).size);
          await until(() => widths.read.length >= 3);
          running.delete(input);
        },
      });
    const code = "for (const name of ['read', 'write']) for (let i = 0; i < 6; i++) tools[name]({ i })";
    await resultOf(code, { tools: [slow("read"), slow("write")], limits: { concurrency: 3 } });
    expect([widths.read.length, Math.max(...widths.read)]).toEqual([6, 3]);
    expect(widths.write).toEqual([1, 1, 1, 1, 1, 1]);
  });

  test("tells of an error in an async callback of forEach", async () => {
    const code = "[1].forEach(async (seat) => { await tools.book({ seat }); null.x }); return 'All booked.'";
    expect(await resultOf(code, { tools: [recorder("book").tool] })).toMatch(/forEach failed. TypeError/);
  });

  test("that fails says what took effect, and has what can be taken back taken back", async () => {
    const undone: unknown[] = [];
    const book = recorder("book", { compensate: (input) => undone.push(input) });
    const result = await resultOf("await tools.book({ seat: 1 }); null.x", { tools: [book.tool] });
    expect(result).toMatch(/TypeError.*\n.*by then: book \(1\).\nTaken back: book/);
    expect(undone).toEqual([{ seat: 1 }]);
  });

  test("waits days for a timer and an approval, and replays its clock, its chance and its races", async () => {
    const clock = virtualClock();
    const [note, pay] = [recorder("note"), recorder("pay", { approval: true })];
    const code = `
      const start = Date.now(), luck = Math.random();
      const first = await Promise.race([sleep("9d").then(() => "timer"), tools.echo().then(() => "tool")]);
      await tools.note({ start, luck, first });
      await sleep("2d");
      await tools.pay({ start, luck, first });
      return (Date.now() - start) / 864e5`;
    const { session } = await scripting([code], { tools: [echo, note.tool, pay.tool] }, { clock });
    expect((await session.run("Go.")).waiting.map(({ kind }) => kind)).toEqual(["timer", "timer"]);
    await clock.advance("2d");
    const approval = (await session.resume()).waiting.find(({ kind }) => kind === "approval");
    await clock.advance("3d");
    await session.approve(approval?.id);
    expect(Number((await session.resume()).text)).toBeCloseTo(5);
    expect(note.seen).toEqual([{ start: expect.any(Number), luck: expect.any(Number), first: "tool" }]);
    expect(pay.seen).toEqual(note.seen);
  });
});

describe("limits", () => {
  test.each([
    ["loops", "for (;;) {}", "computing for 0.3 seconds"],
    ["loops inside a regular expression", "/(a+)+$/.test('a'.repeat(60) + '!')", "computing for 0.3 seconds"],
    ["loops through promises", "for (;;) await 0", "computing for 0.3 seconds"],
  ])("a script that %s is stopped", async (_, code, words) => {
    expect(await resultOf(code, { limits: { time: 300 } })).toContain(words);
  });

  test.each([
    ["allocates without end", "const all = []; for (;;) all.push({})", "its 24 MB of memory"],
    ["catches running out", "const all = []; for (;;) try { all.push(new ArrayBuffer(1e6)) } catch {}", "of memory"],
    ["recurses without end", "(function again() { again() })()", "stack overflow"],
    ["makes too many calls", "for (;;) await tools.echo().catch(() => {})", "limit of 20 calls"],
    ["floods tools with input", "const text = 'x'.repeat(2e6); for (;;) tools.echo({ text })", "send more than 24 MB"],
    ["nests its input too deep", "let a = {}; for (let i = 0; i < 99; i++) a = { a }; await tools.echo(a)", "64 deep"],
    ["awaits nothing", "await new Promise(() => {})", "nothing will ever settle"],
    ["does not parse", "\nlet let = 1", "(line 2)"],
    ["prints too much", "for (let i = 0; i < 99; i++) console.log('x'.repeat(1e4))", "[Cut at 25000 characters.]"],
  ])("a script that %s is told so", async (_, code, words) => {
    expect(await resultOf(code, { limits: { memory: 24 * MB, calls: 20, time: "1m" } })).toContain(words);
  });

  test("while a script loops, other sessions run, and it can be interrupted", async () => {
    const begin = recorder("begin");
    const options = { tools: [begin.tool], limits: { time: "1h" } };
    const { runtime, session } = await scripting(["await tools.begin(); for (;;) {}"], options);
    const looping = session.run("Go.");
    await until(() => begin.seen.length);
    const other = agent({ name: "other", model: scriptedModel(() => ({ text: "Here." })) });
    expect((await runtime.session(other, "other").run("There?")).text).toBe("Here.");
    expect((await session.status()).state).toBe("running");
    await session.interrupt();
    expect((await looping).status).toBe("interrupted");
  });

  test.each([
    [{ limits: { memory: 64 } }, "16 MB to 1 GB"],
    [{ limits: { calls: 0 } }, "1 or more"],
    [{ limits: { cpu: 1 } }, 'no limit "cpu"'],
    [{ tools: [echo, echo] }, "two tools"],
    [{ personalData: { account: "AC-" } }, "regular expression"],
  ])("the options %j are refused", (options, words) => {
    expect(() => codeMode({ tools: [], ...(options as object) })).toThrow(words);
  });
});
