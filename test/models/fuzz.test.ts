import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { textOf } from "../../src/core/content.ts";
import type { ApiReply, ModelApi } from "../../src/models/apis/api.ts";
import { chat } from "../../src/models/apis/chat.ts";
import { messages } from "../../src/models/apis/messages.ts";
import { responses } from "../../src/models/apis/responses.ts";
import { Decoder } from "../../src/models/decoder.ts";
import { endpointOf } from "../../src/models/endpoint.ts";
import { fromResponse, RequestError } from "../../src/models/errors.ts";
import { requestBody } from "../../src/models/index.ts";
import { serialise } from "../../src/models/json.ts";
import { costOf } from "../../src/models/prices.ts";
import { countTokens } from "../../src/models/tokens.ts";
import { chunk, readRequest, WIRES } from "../support/model-wires.ts";
import { hello, KEY, promptOf } from "./rig.ts";

const RUNS = { seed: 1, numRuns: Number(process.env.FUZZ_RUNS ?? 200) };
const endpoint = endpointOf("compatible/mock", {
  baseUrl: "http://localhost/v1",
  apiKey: KEY,
  price: { input: 1, output: 1, cacheWrite: 2 },
});

const words = fc.oneof(fc.string({ unit: "binary" }), fc.constantFrom("\r\n\r\ndata: [DONE]", "\u2028", "}", "{}"));
const input = fc.dictionary(words, fc.oneof(words, fc.constant({})), { maxKeys: 3, noNullPrototype: true });
const calls = fc.array(fc.record({ name: fc.constantFrom("read", "write"), input }), { maxLength: 3 });
const replies = fc.record({ text: words, reasoning: words, calls });
type Said = typeof replies extends fc.Arbitrary<infer T> ? T : never;

/** The ways in which the standard lets a server write its events. */
const styles = fc.record({
  end: fc.constantFrom("\n", "\r\n", "\r"),
  space: fc.constantFrom(" ", ""),
  start: fc.constantFrom("", "\ufeff"),
  between: fc.constantFrom("", ": keep-alive", "id: 7", "retry: 10"),
});
const PLAIN = { end: "\n", space: " ", start: "", between: "" };

function frame(events: unknown[], { end, space, start, between } = PLAIN): string {
  const data = events.map((event) => (event === "[DONE]" ? event : JSON.stringify(event)));
  return start + data.map((one) => `data:${space}${one}${end}${end}${between}${end}`).join("");
}

function split(whole: string, places: number[]): string[] {
  const at = [0, ...places.map((place) => place % (whole.length + 1)).sort((a, b) => a - b), whole.length];
  return at.slice(1).map((end, index) => whole.slice(at[index], end));
}

/** Anything thrown but a fault fails the test. */
function decode(wire: ModelApi, chunks: string[], complete = true): ApiReply | RequestError {
  const decoder = new Decoder(
    endpoint,
    wire,
    (_kind, text) => expect(text).toBeTypeOf("string"),
    () => {},
  );
  try {
    for (const piece of chunks) decoder.feed(piece);
    return decoder.end(complete);
  } catch (error) {
    if (error instanceof RequestError) return error;
    throw error;
  }
}

function expectToBe(reply: ApiReply | RequestError, said: Omit<Said, "reasoning">): void {
  if (reply instanceof RequestError) throw reply;
  expect(textOf(reply.parts.filter(({ type }) => type === "text"))).toBe(said.text);
  expect(reply.calls.map((call) => call.name + call.arguments)).toEqual(
    said.calls.map((call) => call.name + JSON.stringify(call.input)),
  );
}

const junk = fc.constantFrom<unknown>(
  null,
  true,
  0,
  -1,
  1e308,
  "",
  "7",
  "error",
  [],
  [null],
  [{}],
  {},
  { toString: 1 },
);
const damages = fc.record({
  how: fc.constantFrom("drop", "repeat", "move", "spoil", "spoil"),
  at: fc.nat(),
  to: fc.nat(),
  junk,
});

/** Every field and item within a value, as its holder and its key. */
function slotsOf(value: unknown): [Record<string, unknown>, string][] {
  if (typeof value !== "object" || !value) return [];
  const holder = value as Record<string, unknown>;
  return Object.keys(holder).flatMap((key) => [[holder, key] as const, ...slotsOf(holder[key])] as never);
}

describe.each([
  ["chat", chat],
  ["responses", responses],
  ["messages", messages],
] as const)("%s", (name, wire) => {
  const eventsOf = (said: Said) => WIRES[name].write(said, { input: 100, cached: 10, serial: 1 });

  test("a stream gives what was said, however it is framed and split", () => {
    const property = fc.property(replies, styles, fc.array(fc.nat()), (said, style, places) => {
      expectToBe(decode(wire, split(frame(eventsOf(said), style), places)), said);
    });
    fc.assert(property, RUNS);
  });

  test("a stream that is cut anywhere gives all that was said, or an error that is retried", () => {
    const property = fc.property(replies, fc.nat(), fc.boolean(), (said, place, complete) => {
      const reply = decode(wire, split(frame(eventsOf(said)), [place]).slice(0, 1), complete);
      if (reply instanceof RequestError) expect(reply.retryable).toBe(true);
      else expectToBe(reply, said);
    });
    fc.assert(property, RUNS);
  });

  test("an event that comes twice makes no further call", () => {
    const property = fc.property(replies, fc.nat(), (said, place) => {
      const events = eventsOf(said);
      const at = place % events.length;
      const reply = decode(wire, [frame(events.toSpliced(at, 0, events[at]))]);
      expect(reply).toMatchObject({ calls: said.calls.map(({ name }) => ({ name })) });
    });
    fc.assert(property, RUNS);
  });

  test("lost, repeated, reordered and malformed events give an error, or a reply that can be logged", async () => {
    const property = fc.asyncProperty(replies, fc.array(damages, { maxLength: 4 }), async (said, harm) => {
      const events = structuredClone(eventsOf(said));
      for (const { how, at, to, junk } of harm) {
        const slots = slotsOf(events);
        const [holder, key] = slots[at % slots.length] ?? [];
        if (how === "spoil" && holder && key) holder[key] = structuredClone(junk);
        const taken =
          how === "drop" || how === "move" ? events.splice(at % events.length, 1) : [events[at % events.length]];
        if (how === "repeat" || how === "move") events.splice(to % events.length, 0, ...taken);
      }
      const reply = decode(wire, [frame(events)]);
      if (reply instanceof RequestError) return;
      const texts = [
        ...reply.parts.flatMap((part) => (part.type === "opaque" ? [] : [part.text])),
        ...reply.calls.flatMap((call) => [call.id ?? "", call.name, call.arguments]),
      ];
      for (const text of texts) expect(text).toBeTypeOf("string");
      const usage = countTokens(promptOf(), reply);
      const amounts = [...Object.values(usage), await costOf(endpoint, usage, reply.counts)];
      expect(amounts.filter((amount) => !(Number.isFinite(amount) && amount >= 0))).toEqual([]);
    });
    await fc.assert(property, RUNS);
  });
});

test("any schema for a tool or an answer gives a request that each provider takes", async () => {
  const { schema } = fc.letrec<{ schema: Record<string, unknown> }>((again) => {
    const inner = fc.oneof({ maxDepth: 2 }, fc.constantFrom(true, null, "a", {}), again("schema"));
    const list = fc.array(inner, { maxLength: 2 });
    const named = fc.dictionary(fc.constantFrom("a", "$b", "properties", "__proto__"), inner, { maxKeys: 2 });
    const type = fc.constantFrom("object", "array", "string", ["array", "null"], 7);
    const $ref = fc.constantFrom("#", "#/$defs/a", "#/properties/a", "#/anyOf/0", "elsewhere");
    const keywords = {
      type,
      $ref,
      $defs: named,
      properties: named,
      items: inner,
      anyOf: list,
      allOf: list,
      required: list,
    };
    return { schema: fc.record(keywords, { requiredKeys: [] }) };
  });
  const ids = { chat: "openrouter/anthropic/claude", responses: "openai/any", messages: "anthropic/claude" };
  const property = fc.asyncProperty(words, schema, async (toolName, input) => {
    const setup = { tools: [{ name: toolName, description: "", input }], options: { output: input } };
    for (const wire of ["chat", "responses", "messages"] as const) {
      expect(readRequest(wire, await requestBody(ids[wire], promptOf([hello], setup))).tools).toHaveLength(1);
    }
  });
  await fc.assert(property, RUNS);
});

test("calls are kept apart in every dialect of Chat Completions, however their arguments are split", () => {
  const dialects = fc.record({
    index: fc.constantFrom("own", "zero", "none"),
    id: fc.constantFrom("first", "every", "none"),
    nameInEvery: fc.boolean(),
  });
  const property = fc.property(calls, dialects, fc.array(fc.nat(), { maxLength: 4 }), (made, dialect, places) => {
    const events = made.flatMap(({ name, input }, n) =>
      split(JSON.stringify(input), places)
        .filter(Boolean)
        .map((piece, at) => ({
          index: { own: n, zero: 0, none: undefined }[dialect.index],
          id: dialect.id === "every" || (dialect.id === "first" && at === 0) ? `call_${n}` : undefined,
          function: { name: dialect.nameInEvery || at === 0 ? name : undefined, arguments: piece },
        })),
    );
    const stream = frame([...events.map((call) => chunk({ tool_calls: [call] })), chunk({}, "stop")]);
    expectToBe(decode(chat, [stream]), { text: "", calls: made });
  });
  fc.assert(property, RUNS);
});

test("any refusal gives one short line, with no key in it", () => {
  const phrases = fc.constantFrom(
    KEY,
    "maximum context length is ",
    "retry in ",
    "9".repeat(400),
    ",",
    "s",
    "\n\x1b[2J",
  );
  const message = fc.array(fc.oneof(phrases, words)).map((pieces) => pieces.join(""));
  const field = fc.oneof(message, junk);
  const error = fc.record({
    message: field,
    code: field,
    type: field,
    param: field,
    metadata: fc.record({ raw: field }),
  });
  const body = fc.oneof(
    message,
    fc.json(),
    fc.record({ error }).map((one) => JSON.stringify(one)),
  );
  const status = fc.option(fc.integer({ min: 201, max: 599 }), { nil: undefined });
  const property = fc.property(status, body, message, (status, body, header) => {
    const fault = fromResponse(endpoint, { status, body, headers: { "retry-after": header, location: header } });
    expect(fault.message).not.toContain(KEY);
    expect(fault.message).toMatch(/^\P{Cc}{1,1000}$/u);
    for (const amount of [fault.window ?? 1, fault.retryAfter ?? 1])
      expect(amount > 0 && Number.isFinite(amount)).toBe(true);
  });
  fc.assert(property, RUNS);
});

test("a body is the same JSON, less its lone surrogates", () => {
  const units = fc.constantFrom("\\", "u", "d83d", "\ud83d", "\ude00", '"');
  const property = fc.property(fc.string({ unit: units }), (text) => {
    expect(JSON.parse(serialise([text]))).toEqual([text.toWellFormed()]);
  });
  fc.assert(property, RUNS);
});
