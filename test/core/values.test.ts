// The small pure functions of the core: parts, durations, errors, options and ids.
import { describe, expect, test } from "vitest";
import * as content from "../../src/core/content.ts";
import { milliseconds } from "../../src/core/duration.ts";
import { codeOf, messageOf, PerdureError, stackFramesOf } from "../../src/core/errors.ts";
import { draft, isEventType, seqOf, waitId } from "../../src/core/events.ts";
import { checkOptions, pickOptions, STRICT, strict, suggestName } from "../../src/core/options.ts";
import { shareGlobally, shareInstanceOf } from "../../src/core/package-copies.ts";
import { opaqueId, sessionIdOf } from "../../src/core/session-id.ts";

const { json, text } = content;
const thrownBy = (work) => {
  try {
    work();
  } catch ({ code, message }) {
    return `${code}: ${message}`;
  }
};

describe("parts", () => {
  const context = content.contextPart({ plan: "secret" });
  const output = { type: "detail", kind: "output", value: 1 };
  const reasoning = { type: "reasoning", text: "Hm.", kind: "context", url: "https://a.example" };
  const file = { type: "file", mediaType: "application/pdf", name: 'a".pdf' };

  test("the model reads text, JSON and files, and no detail or reasoning", () => {
    const parts = [text("a"), context, reasoning, json({ b: 1 }), json(undefined), { ...file, text: "c" }, file];
    expect(content.textOf(parts)).toBe('a\n{"b":1}\n');
    expect(content.fullTextOf(parts)).toBe('a\n{"b":1}\n\n<file name="a\\".pdf">\nc\n</file>');
  });

  test("a file that has no text says why", () => {
    const files = [{ ...file, pages: 1 }, file, { mediaType: "audio/wav" }];
    expect(files.map((one) => content.fileAsText(one).text)).toEqual([
      expect.stringContaining("as in a scan"),
      expect.stringContaining("damaged"),
      '[The file "" was left out: this model cannot read audio/wav.]',
    ]);
  });

  test("parts stand for their JSON, or else their text", () => {
    const lists = [[text("a"), json(null)], [context, text("a"), text("b")], [context], undefined];
    expect(lists.map((parts) => content.dataOf(parts))).toEqual([null, "a\nb", undefined, undefined]);
  });

  test("a context and a page's output are told from other parts", () => {
    const parts = [reasoning, { ...reasoning, kind: "output" }, output, context];
    expect([content.contextOf(parts), content.contextOf()]).toEqual([{ plan: "secret" }, undefined]);
    expect(parts.filter(content.isPageOutput)).toEqual([output]);
  });

  test("sources are web pages, each once, with the first title given", () => {
    const cite = (url, title) => ({ type: "source", url, title });
    const unsafe = ["javascript:https://a.example", "https://a.example\n", "https://"].map((url) => cite(url));
    const parts = [reasoning, cite("http://b"), cite("http://b", "B"), cite("http://b", "X"), cite("HTTPS://c.d")];
    expect(content.sourcesOf([...unsafe, ...parts])).toStrictEqual([
      { url: "http://b", title: "B" },
      { url: "HTTPS://c.d" },
    ]);
  });
});

describe("durations", () => {
  test.for([
    [0, 0],
    [1.5, 1.5],
    [" 250 ", 250],
    ["10.25 S", 10_250],
    ["1w 1d1h  1m 1ms", 694_860_001],
  ])("%o is %d ms", ([given, expected]) => expect(milliseconds(given)).toBe(expected));

  test.for([-1, Infinity, "", "5x", "1h 30", "x5", `${"9".repeat(400)}s`])("%o is refused", (given) => {
    expect(thrownBy(() => milliseconds(given))).toMatch(/^invalid-duration: ".{0,100}" is not a duration\. Give/);
  });
});

describe("errors", () => {
  test("whatever is thrown has a message, and only our errors have a code", () => {
    const circle = {};
    circle.self = circle;
    const thrown = [new Error("a"), new TypeError(), null, "b", { message: 1 }, { c: 2 }, circle];
    expect(thrown.map(messageOf)).toEqual(["a", "TypeError", "null", "b", "1", '{"c":2}', expect.any(String)]);
    expect([new PerdureError("ours", ""), { code: "ENOENT" }].map((error) => codeOf(error))).toEqual(["ours", ""]);
  });

  test("a stack keeps the program's frames, and nothing of the message", () => {
    const message = "Key:\n    at secret";
    const frames = ["at run (tool.js:1:1)", "at node:internal/x", "at main (app.js:2:2)"].map((line) => `    ${line}`);
    const stack = [`Error: ${message}`, "cause:    at secret", ...frames].join("\n");
    const error = Object.assign(new Error(message), { stack });
    expect(stackFramesOf(error)).toBe("at run (tool.js:1:1)\nat main (app.js:2:2)");
    expect(stackFramesOf(Object.assign(error, { stack: `${frames[0]}\n`.repeat(500) }))).toHaveLength(4000);
    const without = [{ stack }, new PerdureError("x", "y"), Object.assign(new Error(), { stack: undefined })];
    expect(without.map(stackFramesOf)).toEqual([undefined, undefined, undefined]);
  });

  test("two copies of the package know each other's errors, and share values", () => {
    class Copy {}
    class Special extends Copy {}
    class Other {}
    shareInstanceOf(Copy, "PerdureError");
    shareInstanceOf(Other, "Other");
    const error = new PerdureError("x", "y");
    expect([error, new Special(), new Other(), null, "x"].map((one) => one instanceof Copy)).toEqual([
      ...[true, true],
      ...[false, false, false],
    ]);
    expect([error instanceof Special, new Special() instanceof Special]).toEqual([false, true]);
    const name = `${Math.random()}`;
    expect([shareGlobally(name, 1), shareGlobally(name, 2), shareGlobally(`${name}b`, 3)]).toEqual([1, 1, 3]);
  });
});

describe("options", () => {
  const names = { name: true, input: true, TIMEOUT: true };
  const check = (given) => thrownBy(() => checkOptions(given, names, "The tool", "bad"));

  test("an unknown option is refused, with the name that was probably meant", () => {
    expect([undefined, { name: 1, other: undefined }].map(check)).toEqual([undefined, undefined]);
    for (const given of [null, [], "x"]) expect(check(given)).toMatch(/^bad: The tool takes .* \{ name: \.\.\. \}/);
    expect(check({ parameters: 1 })).toBe('bad: The tool has the unknown option "parameters". Did you mean "input"?');
    expect(
      ["Timout", "nm", "xxname", "naxx", "nxxx", "system"].map((name) => suggestName(name, Object.keys(names))),
    ).toEqual([
      'Did you mean "TIMEOUT"?',
      ...Array(3).fill('Did you mean "name"?'),
      ...Array(2).fill("Use only these: name, input, TIMEOUT."),
    ]);
    expect(suggestName("put", ["a", "input"])).toBe('Did you mean "input"?');
    expect(suggestName("x", [])).toBe("Remove it.");
  });

  test("options are picked by name, and a strict schema reads the same to a model", () => {
    expect(pickOptions({ name: 1, other: 2 }, names)).toEqual({ name: 1 });
    const schema = strict({ type: "object" });
    expect([JSON.stringify(schema), schema[STRICT]]).toEqual(['{"type":"object"}', true]);
  });
});

test("ids name their events, and a session's id follows its last key without showing it", () => {
  expect([seqOf(waitId(12)), isEventType("record"), isEventType("constructor")]).toEqual([12, true, false]);
  const events = [draft("session.created", { key: "a" }), draft("session.forked", { key: "b" }), draft("record", {})];
  expect([sessionIdOf(events.slice(0, 1)), sessionIdOf(events)]).toEqual([opaqueId("a"), opaqueId("b")]);
  expect(opaqueId("a")).toBe("ca978112ca1bbdcafac231b39a23dc4d");
});
