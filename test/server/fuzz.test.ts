import { Readable } from "node:stream";
import { createTwoFilesPatch } from "diff";
import fc from "fast-check";
import { Webhook } from "standardwebhooks";
import { expect, vi } from "vitest";
import { agentSourceOf } from "../../src/host/agents.ts";
import { Host } from "../../src/host/host.ts";
import { PerdureError } from "../../src/index.ts";
import { toolCallOf } from "../../src/server/acp/updates.ts";
import { parseJson } from "../../src/server/body.ts";
import { checkOrigin } from "../../src/server/origin.ts";
import { serveLines } from "../../src/server/rpc/lines.ts";
import { PARAMS } from "../../src/server/rpc/params.ts";
import { commandLine } from "../../src/server/rpc/shapes.ts";
import { signedHeaders, VERIFIERS } from "../../src/server/webhooks/signatures.ts";
import { test } from "../support/world.ts";
import { helper, served, TOKEN } from "./served.ts";

const runs = { seed: 1, numRuns: Number(process.env.FUZZ_RUNS ?? 200) };
vi.setConfig({ testTimeout: 240_000 + runs.numRuns * 100 });

const awkward = fc.constantFrom(
  "",
  " ",
  "s",
  "..",
  "\0",
  "\ud800",
  "__proto__",
  "constructor",
  "-1",
  "1e99",
  "w9",
  "1h",
  "* * * * *",
  "9999-12-31",
);
const words = fc.oneof(awkward, fc.string({ unit: "binary", maxLength: 12 }), fc.string());
const values = fc.oneof(words, fc.constantFrom(0, -1, 1.5, 2 ** 31, 2 ** 53, 1e308), fc.jsonValue({ maxDepth: 2 }));
const fields = (names: string[], value: fc.Arbitrary<unknown> = values) =>
  fc.dictionary(fc.constantFrom(...names), value, { maxKeys: 3 });

function refusalOf(act: () => unknown): string | undefined {
  try {
    return void act();
  } catch (error) {
    if (error instanceof PerdureError) return error.code;
    throw error;
  }
}

test("a body is read as JSON.parse reads it, and refused only past 64 levels", () => {
  const depthOf = (value: unknown): number =>
    value && typeof value === "object" ? 1 + Math.max(0, ...Object.values(value).map(depthOf)) : 0;
  const leaf = fc.oneof(
    fc.json({ maxDepth: 3 }),
    fc.string({ unit: fc.constantFrom(...'\\"[{]}') }).map((one) => JSON.stringify(one)),
  );
  const property = fc.property(leaf, fc.integer({ min: 58, max: 66 }), fc.uint8Array(), (inner, depth, noise) => {
    const text = `${"[".repeat(depth)}${inner},${inner}${"]".repeat(depth)}`;
    const read = () => expect(parseJson(Buffer.from(`\uFEFF${text}\r\n`))).toEqual(JSON.parse(text));
    expect(refusalOf(read)).toBe(depthOf(JSON.parse(text)) > 64 ? "too-deep" : undefined);
    refusalOf(() => parseJson(noise));
  });
  fc.assert(property, runs);
});

test("a Host passes only if a browser would take it for this machine, an address or an allowed name", () => {
  const pieces = fc.constantFrom(
    "localhost",
    "ours.test",
    "OURS",
    "other",
    ".",
    ":",
    "80",
    "[",
    "]",
    "::1",
    "127.0.0.1",
    "@",
    "/",
  );
  const property = fc.property(fc.string({ unit: pieces, maxLength: 5 }), (host) => {
    const request = new Request("http://unnamed/", { headers: { host } });
    if (refusalOf(() => checkOrigin(request, { hosts: ["ours.test"] }))) return;
    expect(URL.parse(`http://${host}`)?.hostname ?? "localhost").toMatch(/^(localhost|ours\.test|[\d.]+|\[.*\])$/);
  });
  fc.assert(property, runs);
});

test("Standard Webhooks signatures agree with its own library, and cover the body", () => {
  const secrets = fc
    .uint8Array({ minLength: 16, maxLength: 64 })
    .map((key) => `whsec_${Buffer.from(key).toString("base64")}`);
  const property = fc.property(
    secrets,
    fc.stringMatching(/^\w{1,20}$/),
    fc.json({ stringUnit: "binary" }),
    (secret, id, body) => {
      const headers = signedHeaders(secret, id, body);
      const time = new Date(Number(headers["webhook-timestamp"]) * 1000);
      expect(headers["webhook-signature"]).toBe(new Webhook(secret).sign(id, time, body));
      const verify = (given: string) => VERIFIERS.standard(secret, new Headers(headers), Buffer.from(given));
      expect([Boolean(verify(body)), verify(`${body} `)]).toEqual([true, undefined]);
    },
  );
  fc.assert(property, runs);
});

test("a command line splits back into its script", async () => {
  const { parse } = await import("unbash");
  const property = fc.property(fc.string({ unit: fc.constantFrom(..."'\"\\ \n$`;aé#") }), (script) => {
    const [statement] = parse(commandLine(script, { cwd: "/", splits: true })).commands;
    expect(Object(statement?.command).suffix.map(({ value }: { value: string }) => value)).toEqual(["-c", script]);
  });
  fc.assert(property, runs);
});

test("an editor is shown any diff, even one that was cut short", () => {
  const text = fc.string({ unit: fc.constantFrom("a\n", "b\r\n", "@@ ", "--- ", "+", "\\", "\n") });
  const property = fc.property(text, text, fc.nat(40), (before, after, cut) => {
    const patch = createTwoFilesPatch("f", "f", before, after, "", "", { context: 99 });
    const shown = (preview: string) =>
      toolCallOf(
        { kind: "call", id: "c1", tool: "edit", input: { path: "f" }, status: "waiting", preview, result: [] },
        "/",
      ).content;
    if (before !== after) expect(shown(patch)).toEqual([{ type: "diff", path: "/f", oldText: before, newText: after }]);
    shown(patch.slice(0, -cut));
  });
  fc.assert(property, runs);
});

test("no request to any route makes the server fail", async ({ world }) => {
  const faults: unknown[] = [];
  const { server, send, operator } = await served(world, {
    store: ":memory:",
    concurrency: 0,
    onError: (error) => faults.push(error),
  });
  await server.runtime.session(helper, "s").run("use pay");
  await operator.setQuota("default", { requestsPerMinute: 1e9 });
  const { paths } = Object(await (await send("GET", "/v1/openapi.json")).json());
  const requests = Object.entries<object>(paths)
    // The first three wait for a process to run the session, and the last would refuse all that follows it.
    .filter(([path]) => !/result$|commands$|undo$|openapi|quotas/.test(path))
    .flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, { parameters, requestBody }]) => {
        const inQuery = parameters.flatMap((one: { in: string; name: string }) => (one.in === "query" ? one.name : []));
        // A replay on a model that is named would reach for its provider.
        const { properties = {}, required = [] } = requestBody?.content["application/json"].schema ?? {};
        const inBody = Object.keys(properties).filter((name) => name !== "model");
        const needed = required.map((name: string) => [
          name,
          properties[name].enum ? fc.constantFrom(...properties[name].enum) : words,
        ]);
        const bodies = fc.tuple(
          fc.record(Object.fromEntries(needed)),
          inBody.length ? fields(inBody) : fc.constant({}),
        );
        return fc.record({
          method: fc.constant(method.toUpperCase()),
          path: fc
            .tuple(fc.oneof({ arbitrary: fc.constant("s"), weight: 4 }, { arbitrary: words, weight: 1 }), words)
            .map(([name, other]) =>
              path.replace(/{(\w+)}/g, (_, which) =>
                encodeURIComponent((which === "name" ? name : other).toWellFormed()),
              ),
            ),
          query: inQuery.length ? fields(inQuery, words) : fc.constant({}),
          body: requestBody ? bodies.map(([some, more]) => ({ ...some, ...more })) : fc.constant(undefined),
        });
      }),
    );
  const property = fc.asyncProperty(fc.oneof(...requests), async ({ method, path, query, body }) => {
    const init = { method, headers: { authorization: `Bearer ${TOKEN}` }, body: JSON.stringify(body) };
    const response = await server.fetch(
      new Request(`http://localhost${path}?${new URLSearchParams(Object(query))}`, init),
    );
    await response.body?.cancel();
    expect(faults.splice(0)).toEqual([]);
    expect(response.status).toBeLessThan(500);
  });
  await fc.assert(property, runs);
});

test("no A2A request gets an internal error", async ({ world }) => {
  const { server, operator } = await served(world, { store: ":memory:", concurrency: 0 });
  await operator.setQuota("default", { requestsPerMinute: 1e9 });
  const message = fc.record(
    {
      messageId: values,
      contextId: values,
      taskId: values,
      parts: fc.oneof(values, fc.array(fields(["text", "raw", "url", "data", "mediaType"]), { maxLength: 2 })),
    },
    { requiredKeys: ["messageId", "parts"] },
  );
  const request = fc.oneof(
    fc.record({
      method: fc.constant("SendMessage"),
      params: fc.record({ message, configuration: fc.constant({ returnImmediately: true }) }),
    }),
    fc.record({
      method: fc.oneof(words, fc.constantFrom("GetTask", "CancelTask", "SubscribeToTask", "ListTasks")),
      params: fc.oneof(
        values,
        fields(["id", "status", "pageSize", "pageToken", "historyLength", "statusTimestampAfter"]).map((some) => ({
          ...some,
          contextId: "s",
        })),
      ),
    }),
  );
  const property = fc.asyncProperty(request, async (sent) => {
    const headers = { authorization: `Bearer ${TOKEN}`, "a2a-version": "1.0" };
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, ...sent });
    const response = await server.fetch(new Request("http://localhost/v1/a2a", { method: "POST", headers, body }));
    expect(await response.json()).not.toMatchObject({ error: { code: -32603 } });
  });
  await fc.assert(property, runs);
});

test("the app server answers each request once, however its lines are cut, and never with an internal error", async ({
  world,
}) => {
  const { server } = await served(world, { store: ":memory:", concurrency: 0 });
  const options = { runtime: server.runtime, workspace: world.workspace, agents: agentSourceOf({ agents: [helper] }) };
  const access = new Host(options, { tenant: "acme", scopes: ["read", "write"] });
  const names = [
    "threadId",
    "input",
    "cwd",
    "model",
    "sandbox",
    "cursor",
    "limit",
    "searchTerm",
    "turnId",
    "lastTurnId",
  ];
  const request = fc.record({
    method: fc.oneof(awkward, fc.constantFrom(...Object.keys(PARAMS))),
    params: fc.oneof(values, fields(names)),
  });
  const property = fc.asyncProperty(
    request,
    values,
    fc.constantFrom("\n", "\r\n"),
    fc.nat(150),
    async (sent, stray, end, cut) => {
      const lines = [
        { id: "hello", method: "initialize", params: { clientInfo: { name: "é" } } },
        stray,
        { id: "it", ...sent },
      ];
      const bytes = Buffer.from(lines.map((line) => JSON.stringify(line)).join(end));
      const heard: { id?: unknown; error?: { code: number } }[] = [];
      await serveLines(
        access,
        Readable.from([bytes.subarray(0, cut), bytes.subarray(cut)]),
        (one) => heard.push(one),
        "/",
      );
      const answers = heard.filter(({ id }) => id === "it");
      expect(answers).toHaveLength(1);
      if (!Object.hasOwn(PARAMS, sent.method)) expect([-32600, -32601]).toContain(answers[0]?.error?.code);
      expect(heard.filter(({ error }) => error?.code === -32603)).toEqual([]);
    },
  );
  await fc.assert(property, runs);
});
