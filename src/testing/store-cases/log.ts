import assert from "node:assert/strict";
import { chainHash, decodeEvent, digestOf, readEvents } from "../../store/chain.ts";
import { AWKWARD, type Cases, INDEX, ids, keyFor, LARGE, note, own, sample } from "./samples.ts";

const FENCED = { code: "fenced" };

export const LOG_CASES: Cases = {
  async "gives back each event's exact bytes"(store) {
    const { session, commit } = await own(store, "a");
    const unordered = { ...note(5), data: '{"z": 1.0, "a":{"b":1,"b":2}}', time: 2 ** 53 - 1 };
    const events = [note(2, `${AWKWARD}\ud800`), note(3, LARGE + AWKWARD), note(4), unordered];
    await commit({ events });
    assert.deepEqual(await store.read(session, 1), events);
    assert.deepEqual(await store.read(session, 2, 2), events.slice(1, 3));
    assert.deepEqual(await store.read(session, 5), []);
  },

  async "gives the same events parsed, whether they are large, erased or many"(store) {
    const { session, commit } = await own(store, "a");
    const erased = [note(2, "secret"), note(3, LARGE)];
    const many = Array.from({ length: 10_050 }, (_, at) => note(6 + at));
    await commit({ events: [...erased, note(4, AWKWARD, 1.5), note(5, LARGE), ...many] });
    await store.erase(
      session,
      erased.map((event) => ({ seq: event.seq, digest: digestOf(event) })),
    );
    for (const [after, limit] of [
      [0, 20_000],
      [1, 10_000],
      [3, 2],
      [10_055, 5],
    ] as const) {
      const events = (await store.read(session, after, limit)).map(decodeEvent);
      assert.deepEqual(await readEvents(store, session, after, limit), events);
    }
  },

  async "refuses events that do not directly follow the log"(store) {
    const { session, commit } = await own(store, "a");
    for (const seqs of [[1], [3], [2, 4], [2, 2]]) {
      await assert.rejects(commit({ events: seqs.map((seq) => note(seq)) }), FENCED);
    }
    assert.equal((await store.read(session, 0)).length, 1);
  },

  async "refuses a commit after a release, and from an older epoch"(store) {
    const { session, epoch, commit } = await own(store, "a");
    assert.equal(await store.claim(session), undefined);
    await commit({ release: {} });
    await assert.rejects(commit({ events: [note(2)] }), FENCED);
    const next = await store.claim(session);
    assert.ok(next && next.epoch > epoch && !next.overlapping);
    await assert.rejects(commit({ events: [note(2)] }), FENCED);
    await assert.rejects(commit({ release: {} }), FENCED);
    await store.abandon(session, epoch);
    await store.commit({ session, epoch: next.epoch, events: [note(2)] });
  },

  async "leaves nothing of a commit that fails halfway"(store) {
    const { session, commit } = await own(store, "a");
    await store.post({ to: session, key: "k", body: "1" });
    const creates = [sample("b"), sample("c", { name: "name-a" })];
    const change = { events: [note(2)], taken: ["k"], creates, snapshot: "{}", release: {} };
    await assert.rejects(commit(change), { code: "name-taken" });
    assert.equal((await store.read(session, 0)).length, 1);
    assert.equal((await store.inbox(session)).length, 1);
    assert.equal(await store.snapshot(session), undefined);
    assert.deepEqual(
      (await store.list({ limit: 9 })).map(({ id, held }) => [id, held]),
      [["a", true]],
    );
  },

  async "lets a fenced commit fail alone among concurrent ones"(store) {
    const owned = await Promise.all([..."abcdefgh"].map((id) => own(store, id)));
    const outcomes = await Promise.allSettled(
      owned.map(({ commit }, at) => commit({ events: [note(at % 2 ? 9 : 2)] })),
    );
    for (const [at, { session }] of owned.entries()) {
      assert.equal(outcomes[at]?.status, at % 2 ? "rejected" : "fulfilled");
      assert.equal((await store.read(session, 0)).length, at % 2 ? 1 : 2);
    }
  },

  async "keeps only the last snapshot"(store) {
    const { session, commit } = await own(store, "a");
    await commit({ snapshot: "[1]" });
    await commit({ snapshot: JSON.stringify(LARGE), index: INDEX });
    await commit({ events: [note(2)] });
    assert.equal(await store.snapshot(session), JSON.stringify(LARGE));
  },

  async "erases content so that the chain still checks"(store) {
    const { session, commit } = await own(store, "a");
    const events = [note(2, "secret"), note(3, LARGE), note(4, LARGE)];
    await commit({ events, snapshot: '"secret"' });
    const erased = events.slice(0, 2).map((event) => ({ seq: event.seq, digest: digestOf(event) }));
    await store.erase(session, erased);
    await store.erase(session, erased);
    const after = await store.read(session, 1);
    assert.deepEqual(
      after.map(({ content }) => content),
      [undefined, undefined, events[2]?.content],
    );
    assert.deepEqual(
      after.map((event) => chainHash("", event)),
      events.map(({ hash }) => hash),
    );
    assert.equal(await store.snapshot(session), undefined);
  },

  async "removes a session, and spares the content that others share"(store) {
    const events = [note(1, LARGE)];
    const { session, commit } = await own(store, "a", { events });
    await store.create([sample("b", { events }), sample("a", { tenant: "other", events })]);
    await commit({ events: [note(2, LARGE)], snapshot: "{}", posts: [{ to: session, key: "k", body: "1" }] });
    await store.remove(session);
    await store.remove(session);
    await assert.rejects(commit({ events: [note(3)] }), FENCED);
    await assert.rejects(store.claim(session), { code: "no-session" });
    assert.deepEqual(await ids(store.list({ tenant: "acme", limit: 9 })), ["b"]);
    assert.deepEqual(await store.read(keyFor("b"), 0), events);
    assert.deepEqual(await store.read(keyFor("a", "other"), 0), events);

    await store.create([sample("a")]);
    assert.deepEqual([await store.inbox(session), await store.snapshot(session)], [[], undefined]);
    assert.equal(await store.post({ to: session, key: "k", body: "1" }), true);
  },
};
