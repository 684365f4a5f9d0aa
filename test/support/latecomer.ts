import { expect, onTestFinished } from "vitest";
import { agent, type Model, open, type Runtime } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { Transcript } from "../../src/transcript/transcript.ts";
import { until } from "./world.ts";

/** Viewers join in mid-reply, through the runtime that runs the session and through another on the same store. */
export async function expectReplySoFar(store: string): Promise<void> {
  const [owner, other] = [await open({ store }), await open({ store })];
  const left = new AbortController();
  onTestFinished(async () => {
    left.abort();
    await Promise.all([owner.close(), other.close()]);
  });
  const start = "The 😀 start, ".repeat(200);
  const scripted = scriptedModel(() => ({ text: `${start}the middle, the end.` }));
  let ended = false;
  let say: ((text: string) => void) | undefined;
  const model: Model = {
    ...scripted,
    async reply(prompt, context) {
      say = (text) => context.onDelta({ type: "delta", kind: "text", text });
      say("A false start");
      context.onDelta({ type: "delta", kind: "reset", text: "" });
      say(start);
      await until(() => ended);
      return scripted.reply(prompt, { ...context, onDelta() {} });
    },
  };
  const running = owner.session(agent({ name: "a", model }), "s").run("Go.");
  await until(() => say);

  const join = async (runtime: Runtime, sofar: string) => {
    const transcript = new Transcript();
    const follow = async () => {
      const events = runtime.attach("s").events({ follow: true, deltas: true, signal: left.signal });
      for await (const event of events) Array.from(transcript.take(event));
    };
    void follow();
    await until(() => transcript.streaming[0]?.text === sofar);
    return transcript;
  };
  const viewers = [await join(owner, start), await join(other, start)];
  say?.("the middle, ");
  viewers.push(await join(other, `${start}the middle, `));
  await until(() => viewers.every(({ streaming }) => streaming[0]?.text === `${start}the middle, `));
  ended = true;
  const { text } = await running;
  await until(() => viewers.every(({ turn }) => turn?.status === "completed"));
  expect(viewers.map(({ turn }) => turn?.answer)).toEqual([text, text, text]);
}
