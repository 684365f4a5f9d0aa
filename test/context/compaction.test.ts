import { expect, test } from "vitest";
import { ModelError } from "../../src/index.ts";
import { call, job, lorem, type Said, type Server, say, sessionOn } from "./counting-model.ts";

/** A session that has done a little, and is then compacted and asked for more. */
async function compactedWith(summary: Server["script"]) {
  const script = job(2, (step) => call("emit", { size: 100, mark: "MARK", fail: step === 1 }), summary);
  const scene = await sessionOn({ window: 16_000, script });
  await scene.session.run("Leave billing alone.");
  expect((await scene.session.compact()).error).toBeUndefined();
  expect((await scene.session.run("Go on.")).text).toBe("Done.");
  expect(scene.last()).toContain("Leave billing alone.");
  return scene;
}

test("the request for a summary extends the last, and the summary takes the place of the work", async () => {
  const { taken, last } = await compactedWith(() => say("The gist."));
  const [step, request] = taken.slice(2);
  expect(request?.purpose).toBe("compaction");
  expect(request?.text.startsWith(step?.text.slice(0, -1) ?? "?")).toBe(true);
  expect(last()).toContain("The gist.");
  expect(last()).not.toContain("MARK");
});

test.each<[string, Said]>([
  ["nothing", {}],
  ["only a call", call("emit", {})],
  ["a call and its announcement", { ...say("Let me look."), ...call("emit", {}) }],
])("a summary that is %s is asked for three times, and then an outline stands in", async (_, said) => {
  const { summaries, last, events } = await compactedWith(() => said);
  expect(summaries().map(({ prompt }) => prompt.allowed)).toEqual([undefined, [], []]);
  expect(last()).toMatch(/c\d+ emit .* failed: .*MARK/);
  expect((await events()).filter(({ type }) => type === "call.requested")).toHaveLength(2);
});

test("a summary that the output limit cut is asked for again, and then kept beside an outline", async () => {
  const { summaries, last } = await compactedWith(() => ({ ...say("The gi"), cut: true }));
  expect(summaries()).toHaveLength(2);
  expect(last()).toMatch(/The gi.*ends early.*c\d+ emit/);
});

test("with nothing new to summarise, no request is made", async () => {
  const { session, summaries } = await compactedWith(() => say("The gist."));
  await session.compact();
  await session.compact();
  expect(summaries()).toHaveLength(2);
});

test("a server that refuses every request for a summary cannot hold the session for ever", async () => {
  const script = job(
    1,
    () => call("emit", {}),
    () => Promise.reject(new ModelError("model-refused", "No.")),
  );
  const { session } = await sessionOn({ window: 16_000, script });
  await session.run("Go.");
  const tries = [await session.compact(), await session.resume(), await session.resume(), await session.resume()];
  expect(tries.map(({ status }) => status)).toEqual(["failed", "failed", "failed", "completed"]);
});

test("a request for a summary that overflows is made smaller, and made again", async () => {
  const server: Server = { window: 100_000, claimed: 100_000, script: job(20, () => call("emit", { size: 5000 })) };
  const { session, refused, summaries, last } = await sessionOn(server);
  await session.run("Go.");
  server.window = 6000;
  await session.compact();
  expect([refused.length, summaries().length]).toEqual([1, 1]);
  await session.run("Go on.");
  expect(last()).toContain("So far, so good.");
});

test("the user's messages outlast many compactions, even when each summary is longer than the window", async () => {
  const script = job(
    0,
    () => ({}),
    () => say(lorem(100_000)),
  );
  const { session, summaries, refused, last } = await sessionOn({ window: 8000, script });
  await session.run("Leave billing alone.");
  for (let turn = 0; turn < 40; turn++) await session.run(`Rule ${turn}. ${lorem(2000)}`);
  expect(summaries().length).toBeGreaterThan(2);
  expect(summaries().length).toBeLessThan(14);
  expect(last()).toMatch(/Leave billing alone.*Rule 30\..*Rule 39\./);
  expect(refused).toEqual([]);
});

test("a message that comes while the summary is written is not lost", async () => {
  const script = job(
    1,
    () => call("emit", {}),
    async () => {
      await scene.session.steer("One more thing.");
      return say("The gist.");
    },
  );
  const scene = await sessionOn({ window: 16_000, script });
  await scene.session.run("Go.");
  await scene.session.compact();
  expect(scene.last()).toMatch(/The gist.*One more thing/);
  expect(JSON.stringify((await scene.session.prompt(4)).prompt.messages)).toBe(scene.last());
});
