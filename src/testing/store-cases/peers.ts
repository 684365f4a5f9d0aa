import assert from "node:assert/strict";
import { type Cases, eventually, ids, keyFor, note, own, sample } from "./samples.ts";

const count = (outcomes: unknown[]) => outcomes.filter(Boolean).length;

export const PEER_CASES: Cases = {
  async "gives a name, a claim, a key and a document to one of many who race"(store, peer) {
    const racers = [store, peer, store, peer, store, peer];
    const named = await Promise.all(racers.map((racer, at) => racer.create([sample(`s${at}`, { name: "one" })])));
    const session = keyFor(`s${named.indexOf(true)}`);
    const claims = await Promise.all(racers.map((racer) => racer.claim(session)));
    const posts = await Promise.all(racers.map((racer) => racer.post({ to: session, key: "k", body: "1" })));
    const swaps = await Promise.all(racers.map((racer, at) => racer.documents.swap("acme", "k", undefined, `${at}`)));
    assert.deepEqual([named, claims, posts, swaps].map(count), [1, 1, 1, 1]);
  },

  async "keeps a session for its owner until that one is gone"(store, peer) {
    const { session, epoch } = await own(store, "a");
    assert.equal((await peer.find("acme", { id: "a" }))?.held, true);
    assert.deepEqual([await peer.claim(session), await peer.due(0, 9)], [undefined, []]);
    await store.close();
    assert.equal((await peer.find("acme", { id: "a" }))?.held, false);
    assert.deepEqual(await ids(peer.due(0, 9)), ["a"]);
    assert.ok(((await peer.claim(session))?.epoch ?? 0) > epoch);
  },

  async "loses no wake-up when a post races a release"(store, peer) {
    const owned = await Promise.all(Array.from({ length: 20 }, (_, at) => own(store, `s${at}`)));
    for (const [at, { session, commit }] of owned.entries()) {
      const moves = [() => commit({ release: {} }), () => peer.post({ to: session, key: "k", body: "1" })];
      await Promise.all((at % 2 ? moves : moves.reverse()).map((move) => move()));
    }
    assert.equal((await peer.due(0, 99)).length, owned.length);
  },

  async "lets two owners post to each other at once"(store, peer) {
    const [a, b] = [await own(store, "a"), await own(peer, "b")];
    for (let seq = 2; seq < 12; seq++) {
      const send = (from: typeof a, to: typeof a) =>
        from.commit({ events: [note(seq)], posts: [{ to: to.session, key: `k${seq}`, body: "1" }] });
      await Promise.all([send(a, b), send(b, a)]);
    }
    assert.deepEqual([(await store.inbox(b.session)).length, (await peer.inbox(a.session)).length], [10, 10]);
  },

  async "hints at each thing that another process writes"(store, peer) {
    const { session, commit } = await own(store, "a");
    const heard = new Set<string>();
    peer.watch(session, ({ type }) => heard.add(type));
    peer.watch(undefined, () => heard.add("any"));
    for (const seq of [2, 3]) {
      heard.clear();
      await commit({ events: [note(seq)] });
      await store.post({ to: session, key: `k${seq}`, body: "1" });
      await eventually(() => heard.size === 3);
    }
  },

  async "finishes a commit that was under way when it was closed"(store, peer) {
    const { session, commit } = await own(store, "a");
    await Promise.all([commit({ events: [note(2)] }), store.close()]);
    assert.equal((await peer.read(session, 0)).length, 2);
  },
};
