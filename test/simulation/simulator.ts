// Drives the real runtime and SQLite store through random replies, inbox entries, store faults and crashes.
// All chance comes from the seed and all time from a virtual clock, so a seed always plays out the same.

import assert from "node:assert/strict";
import { setImmediate as tick } from "node:timers/promises";
import { open, PerdureError } from "../../src/index.ts";
import { openStore } from "../../src/store/index.ts";
import { callBehind } from "../../src/testing/crash-test.ts";
import { KillableProcess } from "../../src/testing/killable-process.ts";
import { loadCodec } from "../../src/tools/codec.ts";
import { castOf } from "./cast.ts";
import { World } from "./world.ts";

const ROUNDS = 25;
const ROUNDS_TO_REST = 300;
/** Turns of the event loop with no commit, after which a run must be waiting for the clock. */
const QUIET_TICKS = 12;

/** Returns counts of what happened, or throws with the seed. `tamper` wraps the store, to plant a fault. */
export async function simulate(seed, { tamper = (store) => store } = {}) {
  // A module that loads in mid-run takes real time, and would make the first seed play out differently.
  await loadCodec();
  const store = await openStore(":memory:");
  try {
    return await new Simulation(seed, tamper(store)).run();
  } catch (error) {
    error.message = `Seed ${seed}: ${error.message}\nTo replay it: SEED=${seed} npx vitest run test/simulation`;
    throw error;
  } finally {
    await store.close();
  }
}

/** A store with some of its methods replaced. */
export const overriding = (store, methods) =>
  new Proxy(store, {
    get: (_, name) => methods[name] ?? (typeof store[name] === "function" ? store[name].bind(store) : store[name]),
  });

class Simulation {
  crashes = 0;
  commits = 0;
  now = 0;
  timers = new Set();
  clock = {
    now: () => this.now,
    after: (wait, fire) => {
      const timer = { at: this.now + Math.max(0, wait), fire };
      this.timers.add(timer);
      return () => this.timers.delete(timer);
    },
  };

  constructor(seed, store) {
    this.world = new World(seed);
    this.store = store;
  }

  async run() {
    const { world } = this;
    this.outside = await open({ store: this.store, clock: this.clock });
    this.session = this.outside.session(castOf(world, {}), "root");
    await this.#send();
    for (let round = 0; round < ROUNDS; round++) {
      await this.#live();
      await this.#act();
    }
    world.calm = true;
    await this.#bringToRest();
    await this.#send();
    await this.#bringToRest();
    await this.#audit();
    return { crashes: this.crashes, commits: this.commits, effects: world.effects.size };
  }

  /** One process, until its run returns or it is killed. */
  async #live() {
    const { world, store } = this;
    const { random } = world;
    const fault = () => {
      if (!world.calm && random.chance(0.01)) throw new PerdureError("store-unreachable", "The store did not answer.");
    };
    const commit = async (commit) => {
      fault();
      await store.commit(commit);
      this.commits++;
      world.committed(commit);
      fault();
    };
    const process = new KillableProcess(
      overriding(store, { commit }),
      this.clock,
      () => !world.calm && random.chance(world.crashRate),
    );
    const runtime = await open({ store: process.store, clock: process.clock });
    let ended = false;
    const life = Promise.race([runtime.session(castOf(world, process), "root").resume(), process.died]).finally(() => {
      ended = true;
    });
    const before = this.commits;
    for (let quiet = 0, commits = this.commits; !ended; await tick()) {
      quiet = commits === this.commits ? quiet + 1 : 0;
      commits = this.commits;
      if (!world.calm && random.chance(0.004)) await this.#act();
      if (!world.calm && this.commits > before && random.chance(0.0005)) void runtime.close({ grace: 10 });
      if (quiet >= QUIET_TICKS && this.#fireNextTimer()) quiet = 0;
      assert.ok(quiet < 100_000, "the run neither works nor rests");
    }
    const error = (await life)?.error;
    assert.notEqual(error?.code, "store-invariant", error?.message);
    if (process.dead) this.crashes++;
    process.kill();
    await process.died;
    assert.deepEqual(world.faults, [], world.faults[0]);
  }

  /** Far timers are left alone while a run may only be slow, as when it replays a long history. */
  #fireNextTimer() {
    const [timer] = [...this.timers].sort((a, b) => a.at - b.at);
    this.patience = timer && timer.at - this.now > 10_000 ? (this.patience ?? 0) + 1 : 0;
    if (!timer || (this.patience && this.patience < 200)) return false;
    this.timers.delete(timer);
    this.now = Math.max(this.now, timer.at);
    timer.fire();
    return true;
  }

  async #send() {
    const { acknowledged, random, calm } = this.world;
    const again = !calm && acknowledged.length && random.chance(0.2);
    const id = again ? random.pick(acknowledged) : `message ${acknowledged.length}`;
    await this.session.send(id, { id, queue: !calm && random.chance(0.3) });
    if (!again) acknowledged.push(id);
  }

  /** What people do, from other processes. */
  async #act() {
    const { random } = this.world;
    if (random.chance(0.4)) await this.#send();
    if (random.chance(0.08)) await this.session.interrupt();
    if (random.chance(0.1)) await this.session.signal("go", 1);
    for (const wait of (await this.session.status()).waiting) if (random.chance(0.7)) await this.#answer(wait);
  }

  async #answer({ id, kind, until }) {
    const { session, world } = this;
    try {
      if (kind === "approval") await (world.random.chance(0.8) ? session.approve(id) : session.deny(id));
      if (kind !== "unknown-outcome") this.now = Math.max(this.now, this.timers.size ? 0 : (until ?? 0));
      // A person tells the truth, and waits for the attempt to be over before they look.
      else if (!this.timers.size) {
        const done = world.effects.has(await callBehind(this.outside, "root", id));
        await session.resolve(id, { outcome: done ? "done" : world.random.pick(["retry", "retry", "failed"]) });
      }
    } catch (error) {
      if (error.code !== "invalid-answer") throw error;
    }
  }

  async #bringToRest() {
    for (let round = 0; round < ROUNDS_TO_REST; round++) {
      await this.#live();
      const { state, waiting } = await this.session.status();
      if (state === "idle") return;
      const row = await this.store.find("default", { name: "root" });
      if (state === "suspended" || waiting.some(({ until }) => until))
        assert.notEqual(row.wakeAt, undefined, "a wake-up was lost");
      for (const wait of waiting) await this.#answer(wait);
    }
    assert.fail("the session never came to rest");
  }

  async #audit() {
    for (const { name } of await this.store.list({ limit: 10_000 })) {
      const session = this.outside.attach(name);
      const events = [];
      for await (const event of session.events()) events.push(event);
      await this.world.audit(session, events);
      if (name !== "root") continue;
      const admitted = events.flatMap(({ type, data }) => (type === "model.requested" && data.admits) || []);
      const taken = events.filter(({ type, seq }) => type === "message.received" && admitted.includes(seq));
      assert.deepEqual(
        taken.map(({ data }) => data.id),
        this.world.acknowledged,
        "an acknowledged message was lost or repeated",
      );
    }
  }
}
