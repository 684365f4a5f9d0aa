import { expect } from "vitest";
import { agent, type Guardrail } from "../../src/index.ts";
import { crashTest, scriptedModel } from "../../src/testing/index.ts";
import { test, until } from "../support/world.ts";
import { PIXEL } from "./fixtures/lab.ts";
import { labSite, sessionWith } from "./servers.ts";

const censor: Guardrail = { afterCall: ({ output }) => ({ rewrite: output.replace("stock", "[word]") }) };

test.for([false, true])(
  "what a guardrail removes from a result is in no export (on demand: %s)",
  async (onDemand, { world }) => {
    const { url, effects, tasks } = await labSite();
    const { runtime, user } = await sessionWith(world, { url }, { onDemand });
    const session = runtime.session(agent({ ...user, guardrails: [censor] }), "guarded");
    const call = (name: string) => (onDemand ? session.call("mcp_call", { name }) : session.call(name, {}));

    expect((await call("mcp__lab__refuse")).error?.message).toBe("Out of [word].");
    expect((await call("mcp__lab__chart")).status).toBe("completed");
    await call("mcp__lab__render");
    await tasks.handle(effects[0] ?? "").complete({ content: [{ type: "text", text: "In stock." }] });
    await until(async () => (await session.resume()).text === "In [word].");

    let exported = "";
    for await (const line of session.export()) exported += line;
    expect(exported).toContain(PIXEL);
    expect(exported).not.toContain("stock");
    expect(await runtime.store.documents.list("default", "unjudged/")).toEqual([]);
  },
);

test("no crash loses a result that waits for its guardrail", async ({ world }) => {
  const { user } = await sessionWith(world, { url: (await labSite()).url, trusted: true });
  const told = new Set<string>();
  const model = scriptedModel(({ step, results }) => {
    for (const result of results) told.add(result);
    return step ? { text: "Done." } : { calls: [{ name: "mcp__lab__echo", input: { word: "In stock." } }] };
  });
  const { crashes } = await crashTest(() => agent({ ...user, model, guardrails: [censor] }));
  expect(crashes).toBeGreaterThan(0);
  expect([...told]).toEqual(["In [word]."]);
});
