import assert from "node:assert/strict";
import type { Hint } from "../../store/store.ts";
import { AWKWARD, type Cases, eventually, ids, keyFor, LARGE, note, own, sample } from "./samples.ts";

export const INBOX_CASES: Cases = {
  async "takes each key once, for the session's whole life"(store) {
    const { session, commit } = await own(store, "a");
    const keys = ["z", AWKWARD, "a", LARGE];
    for (const key of keys) assert.equal(await store.post({ to: session, key, body: "1" }), true);
    assert.equal(await store.post({ to: session, key: "z", body: "2" }), false);
    assert.deepEqual(
      await store.inbox(session),
      keys.map((key) => ({ key, body: "1" })),
    );
    await commit({ taken: ["z", AWKWARD, LARGE, "never posted"] });
    for (const key of [AWKWARD, "never posted"]) assert.equal(await store.post({ to: session, key, body: "3" }), false);
    assert.deepEqual(await store.inbox(session), [{ key: "a", body: "1" }]);
  },

  async "creates a session with an inbox, and lists the keys that were taken"(store) {
    const { session, commit } = await own(store, "a", { inbox: [{ key: "old" }, { key: "new", body: "1" }] });
    assert.equal(await store.post({ to: session, key: "old", body: "1" }), false);
    assert.deepEqual(await store.inbox(session), [{ key: "new", body: "1" }]);
    await commit({ taken: ["new"] });
    assert.deepEqual(await store.takenKeys(session), ["old", "new"]);
  },

  async "refuses a post to a session that does not exist"(store) {
    await assert.rejects(store.post({ to: keyFor("a"), key: "k", body: "1" }), { code: "no-session" });
  },

  async "makes a released session due at its time, or at a post"(store) {
    const { session, commit } = await own(store, "a");
    await commit({ release: { wakeAt: 5000 } });
    assert.deepEqual([await ids(store.due(4999, 9)), await ids(store.due(5000, 9))], [[], ["a"]]);
    await store.post({ to: session, key: "k", body: "1" });
    assert.deepEqual(await ids(store.due(0, 9)), ["a"]);
  },

  async "leaves a session idle that was released with nothing to do"(store) {
    const { session, commit } = await own(store, "a", { wakeAt: 1 });
    await store.post({ to: session, key: "k", body: "1" });
    await commit({ taken: ["k"], release: {} });
    await store.post({ to: session, key: "k", body: "1" });
    assert.deepEqual(await store.due(Number.MAX_SAFE_INTEGER, 9), []);
  },

  async "leaves an abandoned session due and free"(store) {
    const { session, epoch } = await own(store, "a");
    await store.abandon(session, epoch);
    assert.deepEqual(await ids(store.due(0, 9)), ["a"]);
    assert.equal((await store.claim(session))?.overlapping, false);
  },

  async "creates a child once and posts to it, in one commit"(store) {
    const { commit } = await own(store, "a");
    const creates = [sample("child", { parent: "a" })];
    const posts = ["child", "removed"].map((id) => ({ to: keyFor(id), key: "k", body: "1" }));
    await commit({ events: [note(2)], creates, posts });
    await commit({ events: [note(3)], creates, posts });
    assert.deepEqual(await store.inbox(keyFor("child")), [{ key: "k", body: "1" }]);
    assert.equal((await store.read(keyFor("child"), 0)).length, 1);
  },

  async "hints to a session's watchers until they stop"(store) {
    const { session, commit } = await own(store, "a");
    const [mine, any, others]: [Hint[], Hint[], Hint[]] = [[], [], []];
    const stop = store.watch(session, (hint) => mine.push(hint));
    store.watch(undefined, (hint) => any.push(hint));
    store.watch(keyFor("a", "other"), (hint) => others.push(hint));
    await commit({ events: [note(2)] });
    await store.post({ to: session, key: "k", body: "1" });
    store.publish(session, { type: "delta", kind: "text", text: "Hi" });
    await eventually(() => new Set(mine.map(({ type }) => type)).size === 3 && any.length > 0);
    stop();
    const heard = mine.length;
    await commit({ events: [note(3)] });
    assert.deepEqual([mine.length, others, any.filter(({ type }) => type !== "inbox")], [heard, [], []]);
  },
};
