// PERDURE_SESSIONS=500 runs the long form, and PERDURE_SEED another order of faults and victims.

import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { type AddressInfo, connect, createServer, type Server, type Socket } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, onTestFinished, vi } from "vitest";
import { dataOf } from "../../src/core/content.ts";
import { agent, type Session } from "../../src/index.ts";
import { test } from "../support/world.ts";
import { cannotHave, eventsOf, sender, startServers, startWorker, until } from "./fleet.ts";

const SESSIONS = Number(process.env.PERDURE_SESSIONS ?? 36);
const SEED = Number(process.env.PERDURE_SEED ?? 1);
const PATIENCE = 200_000 + SESSIONS * 1000;
const FAULTS = ["kill", "kill", "freeze", "cut", "postgres", "temporal"] as const;
const MESSAGES = ["first", "second"];
/** Each turn pays twice, and then answers. */
const PAYING_STEPS = [0, 1, 3, 4];

const PAYER = `
import { agent, tool } from "perdure";
import { scriptedModel } from "perdure/testing";
const pay = tool({ name: "pay", description: "Pays.", recovery: "retry", timeout: "4s",
  async run({ step }, { session, idempotencyKey: key, signal }) {
    const body = JSON.stringify({ key, effect: session.name + " " + step, pid: process.pid });
    while (!signal.aborted && !(await fetch(process.env.LEDGER, { method: "POST", body, signal }).catch(() => false)));
    signal.throwIfAborted();
    return { pid: process.pid };
  } });
const model = scriptedModel(({ step }) => step % 3 < 2 ? { calls: [{ name: "pay", input: { step } }] } : { text: "Paid." });
export default agent({ name: "payer", model, tools: [pay] });`;

async function portOf(server: Server): Promise<number> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return (server.address() as AddressInfo).port;
}

/** Takes each key once, as a payment service does. While it is `holding`, callers get no answer. */
async function startLedger() {
  const ledger = { url: "", effects: new Map<string, string>(), callers: new Set<number>(), holding: false };
  const server = createHttpServer(async (request, response) => {
    const { key, effect, pid } = JSON.parse(await text(request).catch(() => "{}"));
    if (!key) return;
    ledger.effects.set(key, effect);
    ledger.callers.add(pid);
    do await sleep(30);
    while (ledger.holding);
    response.end();
  });
  ledger.url = `http://127.0.0.1:${await portOf(server)}`;
  return ledger;
}

/** One worker's way to the servers. While it is cut, nothing passes and nothing is refused. */
class Wire {
  readonly #sockets = new Set<Socket>();
  #isCut = false;

  to(port: string): Promise<number> {
    const relay = createServer((near) => {
      const far = connect(Number(port), "127.0.0.1");
      for (const [from, to] of [
        [near, far],
        [far, near],
      ] as const) {
        this.#sockets.add(from);
        from.on("data", (bytes) => this.#isCut || to.write(bytes)).on("error", () => {});
        from.on("close", () => this.#sockets.delete(from) && to.destroy());
      }
    });
    return portOf(relay);
  }

  async cutUntil(mended: () => Promise<unknown>): Promise<void> {
    this.#isCut = true;
    await mended();
    for (const socket of this.#sockets) socket.destroy();
    this.#isCut = false;
  }
}

describe.skipIf(await cannotHave("postgres", "temporal"))("a fleet (needs PostgreSQL and Temporal)", () => {
  test(`loses nothing and repeats nothing, whatever fails (seed ${SEED})`, { timeout: PATIENCE }, async ({ world }) => {
    const { postgres, temporal, stop } = await startServers();
    onTestFinished(stop);
    const ledger = await startLedger();
    world.env.LEDGER = ledger.url;
    const module = world.module(PAYER);
    const wave = Math.ceil(SESSIONS / FAULTS.length);
    const hire = async () => {
      const wire = new Wire();
      const store = new URL(`${postgres.url}?lease=3s`);
      store.port = String(await wire.to(store.port));
      const address = `127.0.0.1:${await wire.to(temporal.address.split(":")[1] ?? "")}`;
      const cap = String(Math.ceil(wave / 3));
      return { wire, ...(await startWorker(world, store.href, address, "--agent", module, "--concurrency", cap)) };
    };
    const workers = await Promise.all([hire(), hire(), hire()]);
    const runtime = await sender(postgres.url);
    const sessions = Array.from({ length: SESSIONS }, (_, n) => runtime.session(agent({ name: "payer" }), `s${n}`));
    const send = (some: Session[], id: string) =>
      Promise.all(some.map((session) => vi.waitFor(() => session.send(id, { id, queue: true }), { timeout: 60_000 })));
    const owners = async () => (await runtime.store.list({ limit: SESSIONS })).filter(({ held }) => held).length;

    const seeded = <T>(arbitrary: fc.Arbitrary<T>) => fc.sample(arbitrary, { seed: SEED, numRuns: 1 })[0] as T;
    const order = seeded(fc.shuffledSubarray([...FAULTS], { minLength: FAULTS.length }));
    const draws = seeded(fc.array(fc.nat(), { minLength: FAULTS.length }));
    for (const [round, fault] of order.entries()) {
      const batch = sessions.slice(round * wave, (round + 1) * wave);
      ledger.holding = true;
      ledger.callers.clear();
      await send(batch, "first");
      const paying = () => workers.filter(({ pid = 0 }) => ledger.callers.has(pid));
      await until(() => paying().length);
      const victim = paying()[(draws[round] ?? 0) % paying().length] as (typeof workers)[number];
      const late = send(batch, "second");
      const outlasted = async () => {
        ledger.holding = false;
        await late;
        // Past the victim's lease and its calls' deadlines, and until others have finished its work.
        await sleep(5000);
        await vi.waitUntil(async () => !(await owners()), { timeout: PATIENCE, interval: 200 });
      };
      if (fault === "kill") {
        await victim.running.kill();
        ledger.holding = false;
        workers[workers.indexOf(victim)] = await hire();
      } else if (fault === "freeze") {
        victim.running.child.kill("SIGSTOP");
        await outlasted();
        victim.running.child.kill("SIGCONT");
      } else if (fault === "cut") await victim.wire.cutUntil(outlasted);
      else if (fault === "temporal") await temporal.restart();
      else await postgres.restart(async () => Object.assign(ledger, { holding: false }));
      ledger.holding = false;
      await late;
    }

    for (const session of sessions) {
      const isDone = async () => {
        const { state, waiting } = await session.status();
        // A call that was lost three times running asks a person.
        if (waiting[0]) await session.resolve(waiting[0].id, { outcome: "retry" });
        return state === "idle";
      };
      await vi.waitUntil(isDone, { timeout: PATIENCE, interval: 200 });
    }
    let takeovers = 0;
    for (const session of sessions) {
      const events = await eventsOf(session);
      const taken = events.flatMap((event) => (event.type === "message.received" ? [event.data.id] : []));
      const endings = events.flatMap((event) => (event.type === "turn.ended" ? [event.data.status] : []));
      expect({ taken, endings }, session.name).toEqual({ taken: MESSAGES, endings: ["completed", "completed"] });
      let writer: unknown;
      for (const event of events) {
        if (event.type === "epoch.opened") writer = undefined;
        if (event.type === "epoch.opened" && event.data.overlapping) takeovers++;
        if (event.type !== "call.finished") continue;
        writer ??= dataOf(event.content);
        expect(dataOf(event.content), `one worker to an epoch of ${session.name}`).toEqual(writer);
      }
    }
    expect(takeovers).toBeGreaterThan(0);
    const owed = sessions.flatMap(({ name }) => PAYING_STEPS.map((step) => `${name} ${step}`));
    expect([...ledger.effects.values()].sort()).toEqual(owed.sort());
    expect(workers.map(({ running }) => running.child.exitCode)).toEqual([null, null, null]);
    await world.perdure("verify", "--store", postgres.url).exits(0);
  });
});
