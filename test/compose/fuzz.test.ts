import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { Placeholders, patternsOf } from "../../src/compose/code-mode/placeholders.ts";
import { searchTools } from "../../src/compose/code-mode/search.ts";
import { signatureOf } from "../../src/compose/code-mode/signature.ts";
import { handleOf, quarantinedResult, resolveHandles } from "../../src/compose/quarantine/handles.ts";
import { agent, open, type SessionContext, tool } from "../../src/index.ts";
import { resultOf } from "./code-mode/scripts.ts";

const RUNS = { seed: 1, numRuns: Number(process.env.FUZZ_RUNS ?? 200) };

const joined = (...pieces: string[]) => fc.string({ unit: fc.constantFrom(...pieces), maxLength: 12 });
const awkward = joined("a", "é", "😀", "\ud83d", "\0", "\n", "\u2028", "\\", '"', "`", "${", "*/", "__proto__");

test("any JSON passes through a script unchanged", async () => {
  const values = fc.sample(fc.oneof(fc.jsonValue({ maxDepth: 2 }), fc.dictionary(awkward, awkward)), RUNS);
  const taken: unknown[] = [];
  const tools = [
    tool({ name: "give", description: "", run: () => ({ values }) }),
    tool({ name: "take", description: "", run: (input) => taken.push(input) }),
  ];
  await resultOf("await tools.take(await tools.give())", { tools, limits: { time: "1m" } });
  expect(JSON.stringify(taken)).toBe(JSON.stringify([{ values }]));
});

test.each([
  ["const loop = {}; loop.loop = loop; throw loop", "threw a value that cannot be shown"],
  ["return { toJSON() {} }", /^undefined$/],
  ['return "\\ud83d"', /^\ufffd$/],
])("a value with no plain text is still reported: %s", async (code, result) => {
  expect(await resultOf(code)).toMatch(result);
});

test("personal data is hidden wherever it stands, and restored exactly", () => {
  const secrets = ["ann@example.com", "+44 20 7946 0958"];
  const words = joined(
    ...secrets.map((secret) => ` ${secret} `),
    "@",
    ".",
    "-",
    "1",
    "020",
    "a",
    "é",
    "[email:",
    "]",
    "$&",
  );
  const property = fc.property(fc.dictionary(words, fc.array(words, { maxLength: 2 }), { maxKeys: 2 }), (value) => {
    const ctx = { recall: () => undefined, remember() {} } as unknown as SessionContext;
    const placeholders = new Placeholders(patternsOf(true), ctx);
    const hidden = placeholders.hide(value);
    for (const secret of secrets) expect(JSON.stringify(hidden)).not.toContain(secret);
    expect(JSON.stringify(placeholders.restore(hidden))).toBe(JSON.stringify(value));
  });
  fc.assert(property, RUNS);
});

test("a tool is found first by its whole name, whatever that is", () => {
  const names = fc.uniqueArray(joined("list", "s", "ies", "Open", "_", "-", "7", "漢").filter(Boolean), {
    minLength: 1,
    selector: (name) => name.toLowerCase(),
  });
  const property = fc.property(names, fc.nat(), (names, at) => {
    const name = names[at % names.length] ?? "";
    const tools = names.map((name) => ({ name }));
    expect(searchTools(tools, name)[0]).toEqual({ name });
  });
  fc.assert(property, RUNS);
});

test("any schema gives a signature whose comments end where they should", () => {
  const { schema } = fc.letrec<{ schema: Record<string, unknown> }>((again) => {
    const inner = fc.oneof({ maxDepth: 2 }, fc.constantFrom(true, null, "a", [], { toString: 1 }), again("schema"));
    const named = fc.dictionary(fc.constantFrom("a", "b-c"), inner, { maxKeys: 2 });
    const type = fc.constantFrom("object", "array", ["array", "null"], { toString: 1 });
    const $ref = fc.constantFrom("#", "#/$defs/a", "#/properties/a", "#/constructor", "elsewhere");
    const keywords = {
      type,
      $ref,
      $defs: named,
      properties: named,
      items: inner,
      anyOf: fc.array(inner, { maxLength: 2 }),
    };
    return { schema: fc.record({ ...keywords, description: awkward }, { requiredKeys: [] }) };
  });
  const property = fc.property(schema, awkward, (input, description) => {
    const code = signatureOf({ name: "act", description, input }).replace(/\/\*\*.*?\*\/\s/gs, "");
    expect(code).toMatch(/^act\(input: [\w\s"{}<>|&;:?,-]*\)$/);
  });
  fc.assert(property, RUNS);
});

test("definitions that all refer to each other give a signature of bounded size", () => {
  const names = Array.from({ length: 30 }, (_, n) => `d${n}`);
  const shape = () => ({ properties: Object.fromEntries(names.map((name) => [name, { $ref: `#/$defs/${name}` }])) });
  const input = { ...shape(), $defs: Object.fromEntries(names.map((name) => [name, shape()])) };
  expect(signatureOf({ name: "act", description: "", input }).length).toBeLessThan(100_000);
});

test("a quarantined value reaches an argument only with its source, and a handle inside it stays text", async () => {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const sources = [{ tool: "read", input: {} }];
  let handle = "";
  let context: SessionContext | undefined;
  const read = tool({
    name: "read",
    description: "",
    run(_, ctx) {
      [handle, context] = [handleOf(ctx.callId), ctx];
      return quarantinedResult("Held.", { value: { a: `secret ${handle}` }, sources });
    },
  });
  await runtime.session(agent({ name: "holder", tools: [read] }), "s").call(read, {});

  const words = joined(handle, handle.slice(0, -2), "{{c1", "}}", "{", "}", ".a", ".0", ".constructor", " ", "$&");
  const property = fc.asyncProperty(words, fc.boolean(), async (text, nested) => {
    const outcome = await resolveHandles({ to: nested ? [{ text }] : text }, context as SessionContext).catch(
      (error) => error,
    );
    if (outcome instanceof Error) return void expect(outcome).toMatchObject({ code: "unknown-handle" });
    const filled = JSON.stringify(outcome.input);
    expect(outcome.sources).toEqual(filled.includes("secret") ? { to: sources } : {});
    expect(filled.split(`secret ${handle}`).length).toBe(filled.split("secret").length);
  });
  await fc.assert(property, RUNS);
});
