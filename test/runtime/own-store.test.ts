import { AsyncLocalStorage } from "node:async_hooks";
import { expect, onTestFinished, test } from "vitest";
import { agent, open, type Store, tool } from "../../src/index.ts";
import { openStore } from "../../src/store/index.ts";
import type { StoredEvent } from "../../src/store/store.ts";
import { scriptedModel } from "../../src/testing/index.ts";

const tools = [tool({ name: "look", description: "", run: () => "plain sight" })];

/** A runtime over the SQLite store, with some of its methods replaced. */
async function wrapping(replace: (store: Store) => Partial<Store>) {
  const inner = await openStore(":memory:");
  const replaced = replace(inner);
  const store = new Proxy(inner, {
    get(_, name: keyof Store) {
      const member = replaced[name] ?? inner[name];
      return typeof member === "function" ? member.bind(inner) : member;
    },
  });
  const runtime = await open({ store });
  onTestFinished(() => runtime.close().then(() => inner.close()));
  return runtime;
}

test("a wrapper that encodes content gets to decode all of it, even from before a snapshot", async () => {
  const recode = (from: BufferEncoding, to: BufferEncoding) => (event: StoredEvent) =>
    event.content ? { ...event, content: Buffer.from(event.content, from).toString(to) } : event;
  const runtime = await wrapping((store) => ({
    commit: (commit) => store.commit({ ...commit, events: commit.events.map(recode("utf8", "base64")) }),
    read: async (...range) => (await store.read(...range)).map(recode("base64", "utf8")),
  }));
  const model = scriptedModel(({ step, results }) =>
    step < 25 ? { calls: [{ name: "look", input: { step } }] } : { text: results[0] },
  );
  const session = runtime.session(agent({ name: "subject", model, tools }), "s");
  await session.run("Go.");
  expect(await session.run("Again.")).toMatchObject({ status: "completed", text: "plain sight" });
});

test("a commit that throws at once is tried again, like one that rejects", async () => {
  let faults = 1;
  const runtime = await wrapping((store) => ({
    commit(commit) {
      if (faults-- > 0) throw new Error("Not now.");
      return store.commit(commit);
    },
  }));
  const subject = agent({ name: "subject", model: scriptedModel(() => ({ text: "Done." })) });
  expect((await runtime.session(subject, "s").run("Go.")).status).toBe("completed");
});

test("sessions that share a transaction each commit in the async context of their own caller", async () => {
  const caller = new AsyncLocalStorage<string>();
  const seen = new Set<string>();
  const runtime = await wrapping((store) => ({
    commit(commit) {
      seen.add(`${commit.session.tenant} for ${caller.getStore()}`);
      return store.commit(commit);
    },
  }));
  const subject = agent({ name: "subject", model: scriptedModel(() => ({ text: "Done." })) });
  const run = (tenant: string) => caller.run(tenant, () => runtime.session(subject, "s", { tenant }).run("Go."));
  await Promise.all([run("a"), run("b")]);
  expect([...seen].sort()).toEqual(["a for a", "b for b"]);
});
