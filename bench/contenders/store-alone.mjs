// Perdure's store with no agent and no loop: the five chained events, two fenced commits and one look at the inbox
// that a step must make. What separates it from the floor is the price of those promises.
import { hash } from "node:crypto";
import { agent, open as openRuntime } from "../../dist/index.js";

await (await openRuntime({ store: ":memory:" })).close();

const SALT = "0".repeat(24);

export async function open({ store: location, result }) {
  const runtime = await openRuntime({ store: location });
  const { store } = runtime;
  return {
    async run(name, { to, onStep }) {
      await runtime.session(agent({ name: "worker" }), name).create();
      const session = await store.find("default", { name });
      const { epoch } = await store.claim(session);
      let last = { seq: 1, hash: "" };
      const chained = ([type, value, parts]) => {
        const [data, content] = [JSON.stringify(value), JSON.stringify(parts)];
        const digest = parts ? hash("sha256", SALT + content) : "";
        const event = { seq: last.seq + 1, time: Date.now(), type, data, content, seal: parts && SALT };
        last = Object.assign(event, { hash: hash("sha256", last.hash + type + data + digest) });
        return event;
      };
      const commit = (...events) => store.commit({ session, epoch, events: events.map(chained) });
      for (let step = 0; step < to; step++) {
        const call = `c${last.seq + 2}`;
        await commit(
          ["model.replied", { usage: { inputTokens: 0, cachedTokens: 0, outputTokens: 0 }, calls: 1 }],
          ["call.requested", { kind: "tool", name: "work", hash: call }, [{ type: "json", value: { step } }]],
          ["call.started", { call, recovery: "report", deadline: Date.now() }],
        );
        onStep();
        await store.inbox(session);
        await commit(
          ["call.finished", { call, status: "ok", hash: call }, [{ type: "text", text: result(step) }]],
          ["model.requested", { purpose: "step" }],
        );
      }
    },
    close: () => runtime.close(),
  };
}
