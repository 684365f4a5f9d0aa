import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer as createHttpServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";
import { build } from "esbuild";
import { expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { connect } from "../../src/client/index.ts";
import { agent, open, workflow } from "../../src/index.ts";
import { createServer } from "../../src/server/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { pdfOf } from "../support/pdf.ts";
import { PROJECT, until } from "../support/world.ts";

const run = promisify(execFile);
const APP = join(import.meta.dirname, "fixtures/app");

async function listening(listener: RequestListener): Promise<string> {
  const server = createHttpServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

test.each([
  ["esm", "app.mjs"],
  ["cjs", "app.cjs"],
] as const)("a bundle in the format %s serves, reads a PDF, runs code and sends telemetry", async (format, name) => {
  const cwd = mkdtempSync(join(tmpdir(), "bundle-"));
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  // As for a user who has installed none of the optional packages.
  const absent = { filter: /^(ai$|@(ai-sdk|aws-sdk|azure|temporalio)\/)/ };
  await build({
    entryPoints: [join(APP, "main.mjs")],
    outfile: join(cwd, name),
    bundle: true,
    platform: "node",
    format,
    logLevel: "error",
    plugins: [
      { name: "absent", setup: ({ onResolve }) => onResolve(absent, ({ path }) => ({ path, external: true })) },
    ],
  });
  // Node 20 has no SQLite of its own.
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(realpathSync(join(PROJECT, "node_modules/@photostructure")), join(cwd, "node_modules/@photostructure"));
  writeFileSync(join(cwd, "bill.pdf"), pdfOf(["Invoice 4217"]));
  const sent: unknown[] = [];
  const collector = await listening((request, response) => {
    sent.push(request.url);
    request.resume().on("end", () => response.end());
  });
  const env = { PERDURE_HOME: cwd, OTEL_EXPORTER_OTLP_ENDPOINT: collector, OTEL_BSP_SCHEDULE_DELAY: "50" };
  const app = run(process.execPath, [name], { cwd, env });
  onTestFinished(() => void app.child.kill());
  const [{ stdout }] = await Promise.all([
    app,
    until(() => sent.includes("/v1/traces")).then(() => app.child.stdin?.end()),
  ]);
  expect(JSON.parse(stdout)).toEqual({ text: expect.stringMatching(/^Invoice 4217 .*42/s), pages: [200, 200] });
  expect(sent).toContain("/v1/traces");
});

test("context, output and results keep their types", async () => {
  const files = ["markdown.d.ts", "wasm.d.ts"].map((name) => join(PROJECT, "src", name));
  const flags =
    "--ignoreConfig --noEmit --strict --skipLibCheck --allowImportingTsExtensions --module nodenext --lib es2024 --types node";
  const compiled = run(join(PROJECT, "node_modules/.bin/tsc"), [...flags.split(" "), join(APP, "types.ts"), ...files], {
    cwd: PROJECT,
  });
  expect(await compiled.catch((error) => error)).toMatchObject({ stdout: "" });
});

const pay = workflow({ name: "pay", input: z.object({ amount: z.number() }), run: ({ amount }) => amount });
const echo = agent({
  name: "echo",
  model: scriptedModel(({ instructions }) => ({ text: instructions })),
  instructions: ({ context }) => context.id,
});

test("a page reaches a server behind JSON middleware by a path, with its cookie and no token", async () => {
  const server = await createServer({
    store: ":memory:",
    agents: [echo, pay],
    authenticate: ({ headers }) =>
      headers.has("authorization")
        ? undefined
        : { tenant: "default", scopes: ["read", "write"], context: { id: "ann" } },
  });
  onTestFinished(() => server.close());
  const url = await listening(async (request, response) => {
    Object.assign(request, {
      url: request.url?.replace("/api/agent", ""),
      body: await json(request).catch(() => ({})),
    });
    server.listener(request, response);
  });
  vi.stubGlobal("location", { href: `${url}/shop/cart` });
  onTestFinished(() => void vi.unstubAllGlobals());
  const client = connect({ url: "/api/agent" });
  expect((await client.session("s").run("Who am I?")).text).toBe("ann");
  await expect(client.session("s").send("Go.", { context: { id: "bob" } } as never)).rejects.toMatchObject({
    status: 400,
  });
  const bad = client.session("w").send('{"amount":"lots"}', { agent: "pay" });
  await expect(bad).rejects.toMatchObject({ status: 400, code: "invalid-input" });
  expect((await client.session("w").run('{"amount":5}', { agent: "pay" })).output).toBe(5);
});

test("unknown options and a workflow's bad input are refused where they are given", async () => {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const session = runtime.session(echo, "s");
  await expect(session.run("Go.", { contxt: {} } as never)).rejects.toThrow(/Did you mean "context"/);
  await expect(session.send("Go.", { queued: true } as never)).rejects.toThrow(/Did you mean "queue"/);
  await expect(createServer({ store: ":memory:", agents: [echo], authenticat() {} } as never)).rejects.toThrow(
    /"authenticate"/,
  );
  await expect(runtime.session(pay, "w").send({ amount: "lots" } as never)).rejects.toThrow(/amount/);
  expect(await runtime.list()).toEqual([]);
});

test("a list is of the default tenant, unless it asks for every one", async () => {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  await runtime.session(echo, "s", { tenant: "acme" }).create();
  expect(await runtime.list({ tenant: undefined })).toEqual([]);
  expect(await runtime.list({ tenant: null })).toMatchObject([{ session: "s", tenant: "acme" }]);
});

test("an answer must fit its question's form", async () => {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const form = z.object({ amount: z.number().max(5), currency: z.string().default("EUR") });
  const flow = workflow({
    name: "flow",
    run: async (_, ctx) => [await ctx.ask("How much?", { form }), await ctx.ask("Where?", { form: ["Oslo"] })],
  });
  const session = runtime.session(flow, "s");
  await session.run({});
  for (const amount of ["lots", 99])
    await expect(session.answer(undefined, { amount })).rejects.toThrow(/stays open:\n- amount/);
  await session.answer(undefined, '{"amount":5}');
  await session.resume();
  await expect(session.answer(undefined, "Rome")).rejects.toMatchObject({ code: "invalid-answer" });
  await session.answer(undefined, "Oslo");
  expect((await session.resume()).output).toEqual([{ amount: 5, currency: "EUR" }, "Oslo"]);
});
