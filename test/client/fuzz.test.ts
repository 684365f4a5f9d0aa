import fc from "fast-check";
import { expect, test } from "vitest";
import { connect } from "../../src/client/index.ts";
import { PerdureError } from "../../src/index.ts";
import { all } from "../server/served.ts";

const runs = { seed: 1, numRuns: Number(process.env.FUZZ_RUNS ?? 200) };
const timeout = 240_000 + runs.numRuns * 20;
const words = fc.oneof(
  fc.string({ unit: "binary" }),
  fc.string({ unit: fc.constantFrom(..."./%?#\\ é\n2e", "\ud800") }),
);

test("a name and an id arrive as they were given, or are refused with the reason", { timeout }, async () => {
  const property = fc.asyncProperty(words, words, async (name, id) => {
    async function fetch(url: string, { headers }: RequestInit) {
      expect(new URL(url).pathname.split("/").map(decodeURIComponent)).toEqual([
        "",
        "v1",
        "sessions",
        name,
        "messages",
      ]);
      expect(new Headers(headers).get("idempotency-key")).toBe(id.replace(/^[ \t]+|[ \t]+$/g, ""));
      return Response.json({});
    }
    const sending = connect({ url: "http://localhost", token: "t", retries: 0, fetch })
      .session(name)
      .send("Hi", { id });
    const outcome = await sending.catch((error) => (error instanceof PerdureError ? error.code : error));
    expect([true, "invalid-name", "invalid-request"]).toContain(outcome);
  });
  await fc.assert(property, runs);
});

test("events come whole, wherever the stream is cut and however a proxy ends its lines", { timeout }, async () => {
  const ends = fc.constantFrom("\n", "\r\n");
  const property = fc.asyncProperty(fc.array(words, { maxLength: 4 }), ends, fc.nat(200), async (texts, end, cut) => {
    const events = texts.map((text) => ({ type: "delta", kind: "text", text }));
    const bytes = Buffer.from(
      events.map((event) => `:${end}${end}data: ${JSON.stringify(event)}${end}${end}`).join(""),
    );
    const fetch = async () => new Response(ReadableStream.from([bytes.subarray(0, cut), bytes.subarray(cut)]));
    const session = connect({ url: "http://localhost", token: "t", fetch }).session("s");
    expect(await all(session.events({ deltas: true }))).toEqual(events);
  });
  await fc.assert(property, runs);
});
