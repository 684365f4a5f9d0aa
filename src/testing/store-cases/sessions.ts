import assert from "node:assert/strict";
import type { SessionQuery } from "../../store/store.ts";
import { AWKWARD, type Cases, INDEX, ids, keyFor, note, own, sample } from "./samples.ts";

export const SESSION_CASES: Cases = {
  async "finds a session by name and by id, in its tenant alone"(store) {
    const index = { ...INDEX, title: AWKWARD, error: "limit" };
    const fields = { name: AWKWARD, parent: "p", workspace: "/work", wakeAt: 7, index };
    await store.create([sample("a", fields)]);
    const row = { ...keyFor("a"), ...fields, createdAt: 1001, updatedAt: 1001, archived: false, held: false };
    assert.deepEqual(await store.find("acme", { name: AWKWARD }), row);
    assert.deepEqual(await store.find("acme", { id: "a" }), row);
    assert.equal(await store.find("other", { id: "a" }), undefined);
    assert.equal(await store.find("acme", { name: "a" }), undefined);
    assert.deepEqual(await store.read(keyFor("a", "other"), 0), []);
    assert.equal(await store.create([sample("a", { ...fields, tenant: "other" })]), true);
  },

  async "creates all of the sessions or none"(store) {
    await store.create([sample("a")]);
    assert.equal(await store.create([sample("b"), sample("c", { name: "name-a" })]), false);
    assert.equal(await store.create([sample("a", { name: "another" })]), false);
    assert.deepEqual(await ids(store.list({ limit: 9 })), ["a"]);
  },

  async "lists newest first, in pages that neither skip nor repeat"(store) {
    const times = { a: 5, B: 5, c: 5, d: 9, e: 1 };
    await store.create(Object.entries(times).map(([id, time]) => sample(id, { events: [note(1, "", time)] })));
    const first = await store.list({ limit: 2 });
    const rest = await store.list({ limit: 9, before: first.at(-1) });
    assert.deepEqual(
      [...first, ...rest].map(({ id }) => id),
      ["d", "c", "a", "B", "e"],
    );
  },

  async "filters a list by each field of the query"(store) {
    await store.create([
      sample("a", { workspace: "/w", index: { ...INDEX, title: "Überweisung 100%" } }),
      sample("b", { parent: "a", index: { ...INDEX, agent: "child", state: "waiting" } }),
      sample("c", { tenant: "other", index: { ...INDEX, error: "limit" } }),
    ]);
    await store.update(keyFor("b"), { archived: true });
    const expected: [Partial<SessionQuery>, string][] = [
      [{}, "cba"],
      [{ tenant: "acme" }, "ba"],
      [{ parent: "a" }, "b"],
      [{ parent: null }, "ca"],
      [{ workspace: "/w" }, "a"],
      [{ agent: "ops" }, "ca"],
      [{ agent: "ops", tenant: "acme", state: "idle" }, "a"],
      [{ state: "waiting" }, "b"],
      [{ error: "limit" }, "c"],
      [{ failed: true }, "c"],
      [{ archived: true }, "b"],
      [{ archived: false }, "ca"],
      [{ search: "üBERW" }, "a"],
      [{ search: "NAME-C" }, "c"],
      [{ search: "%" }, "a"],
    ];
    for (const [query, found] of expected) {
      assert.equal((await ids(store.list({ ...query, limit: 9 }))).join(""), found, JSON.stringify(query));
    }
  },

  async "changes the index only with a commit that carries one"(store) {
    const { commit } = await own(store, "a", { index: { ...INDEX, error: "limit" } });
    await commit({ events: [note(2)] });
    assert.equal((await store.find("acme", { id: "a" }))?.updatedAt, 1001);
    const index = { ...INDEX, state: "waiting", title: "Totals" } as const;
    await commit({ events: [note(3)], index });
    const [row] = await store.list({ search: "totals", limit: 1 });
    assert.deepEqual([row?.index, row?.createdAt, row?.updatedAt], [index, 1001, 1003]);
  },

  async "renames a session, unless the name is taken"(store) {
    await store.create([sample("a"), sample("b")]);
    await assert.rejects(store.update(keyFor("a"), { name: "name-b", archived: true }), { code: "name-taken" });
    await assert.rejects(store.update(keyFor("z"), { name: "free" }), { code: "no-session" });
    await store.update(keyFor("a"), { name: "Renamed" });
    assert.deepEqual(await ids(store.list({ search: "renamed", archived: false, limit: 9 })), ["a"]);
    assert.equal(await store.create([sample("c", { name: "name-a" })]), true);
  },

  async "lists what is due, longest first, leaving out children and what is held"(store) {
    const times = { late: 300, early: 100, tied: 100, future: 301 };
    await store.create(Object.entries(times).map(([id, wakeAt]) => sample(id, { wakeAt })));
    await store.create([sample("resting"), sample("child", { parent: "early", wakeAt: 1 })]);
    await own(store, "held", { wakeAt: 1 });
    assert.deepEqual(await ids(store.due(300, 9)), ["early", "tied", "late"]);
    const [first] = await store.due(300, 1);
    assert.deepEqual(await ids(store.due(300, 1, first)), ["tied"]);
  },

  async "swaps a document only from its expected value"({ documents }) {
    assert.equal(await documents.swap("acme", AWKWARD, "old", "new"), false);
    assert.equal(await documents.swap("acme", AWKWARD, undefined, AWKWARD), true);
    assert.equal(await documents.swap("acme", AWKWARD, undefined, "again"), false);
    assert.equal(await documents.swap("acme", AWKWARD, undefined, undefined), false);
    assert.equal(await documents.get("acme", AWKWARD), AWKWARD);
    assert.equal(await documents.get("other", AWKWARD), undefined);
    assert.equal(await documents.swap("acme", AWKWARD, AWKWARD, ""), true);
    assert.equal(await documents.swap("acme", AWKWARD, "", undefined), true);
    assert.equal(await documents.get("acme", AWKWARD), undefined);
  },

  async "lists documents by a prefix, taken literally"({ documents }) {
    for (const key of ["t_/b", "t_/😀", "tx/a", "t_/B", "t_", "u"]) await documents.swap("acme", key, undefined, key);
    await documents.swap("other", "t_/c", undefined, "");
    const expected = ["t_/B", "t_/b", "t_/😀"].map((key) => ({ key, value: key }));
    assert.deepEqual(await documents.list("acme", "t_/"), expected);
    assert.equal((await documents.list("acme", "")).length, 6);
  },

  async "refuses work once it is closed"(store) {
    await store.close();
    await assert.rejects(store.list({ limit: 1 }), { code: "store-closed" });
    await assert.rejects(store.create([sample("a")]), { code: "store-closed" });
    await store.abandon(keyFor("a"), 1);
  },
};
