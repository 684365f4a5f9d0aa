// What lies outside the simulated processes, and the promises that it holds them to.
import assert from "node:assert/strict";
import { textOf } from "../../src/core/content.ts";
import { decodeEvent } from "../../src/store/chain.ts";
import { Dead } from "../../src/testing/killable-process.ts";

function randomOf(seed) {
  let state = seed * 2654435761;
  const next = () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return ((Math.imul(state ^ (state >>> 15), 2246822519) >>> 0) % 1e9) / 1e9;
  };
  const below = (n) => Math.floor(next() * n);
  return { below, chance: (p) => next() < p, pick: (items) => items[below(items.length)] };
}

export class World {
  /** Broken promises. They are collected, since the runtime would catch what a tool or a model threw. */
  faults = [];
  /** How often each call had its effect, by session and call. */
  effects = new Map();
  acknowledged = [];
  /** The events on disk, by session id. */
  logs = new Map();
  /** No more crashes, faults or calls, so that the session can come to rest. */
  calm = false;
  #keys = new Map();
  #requests = new Map();
  #breaks = 0;

  constructor(seed) {
    this.random = randomOf(seed);
    this.window = this.random.pick([Number.POSITIVE_INFINITY, Number.POSITIVE_INFINITY, 4000]);
    this.guarded = this.random.chance(0.3);
    this.timeLimit = this.random.chance(0.1) ? 100 : undefined;
    this.crashRate = this.random.pick([0.01, 0.05, 0.15]);
  }

  #expect(holds, promise) {
    if (!holds) this.faults.push(promise);
  }

  committed({ session, events }) {
    this.logs.set(session.id, [...(this.logs.get(session.id) ?? []), ...events.map(decodeEvent)]);
    if (events.some(({ type }) => type === "context.replaced")) this.#breaks++;
  }

  happened(ctx) {
    return this.effects.has(`${ctx.session.name} ${ctx.callId}`);
  }

  effect(process, ctx, name) {
    if (!process.survives("before an effect")) throw new Dead();
    const call = `${ctx.session.name} ${ctx.callId}`;
    const owner = this.#keys.get(ctx.idempotencyKey);
    this.#expect(!this.effects.has(call) || name === "keyed", `the effect of ${name} was repeated`);
    this.#expect(this.effects.has(call) ? owner === call : !owner, "a key does not belong to exactly one call");
    this.#keys.set(ctx.idempotencyKey, call);
    this.effects.set(call, name);
    if (!process.survives("after an effect")) throw new Dead();
  }

  request({ messages, session, setup }) {
    const ids = new Set();
    for (const [n, message] of messages.entries()) {
      this.#expect(!JSON.stringify(message).includes("\\ud83d"), "a request holds a lone surrogate");
      if (message.role === "results") this.#expect(messages[n - 1]?.calls?.length, "results follow no calls");
      else if (message.role === "user" || !message.calls.length)
        this.#expect(textOf(message.parts).trim(), "a message is empty");
      else {
        const answered = messages[n + 1]?.results?.map(({ id }) => id).join();
        this.#expect(answered === message.calls.map(({ id }) => id).join(), "calls are not followed by their results");
        for (const { id } of message.calls) this.#expect(ids.size < ids.add(id).size, "a call's id is repeated");
      }
    }
    this.#expect(messages.length && messages.at(-1).role !== "assistant", "a request has nothing to reply to");

    const history = this.#requests.get(session) ?? [];
    const sent = { parts: [setup, ...messages].map((part) => JSON.stringify(part)), breaks: this.#breaks };
    const last = history.at(-1);
    // A request for a summary ends in words that no later request repeats. So does one that continues a split answer
    // under an output guardrail, since the piece that it holds is unscreened and stays out of the log.
    const holdsPiece = this.guarded && last?.parts.at(-1).includes("hit the output limit");
    const piece = holdsPiece ? last.parts.findLastIndex((part) => part.startsWith('{"role":"assistant"')) : undefined;
    const prefix = last?.parts.slice(0, piece ?? (Number.isFinite(this.window) ? -1 : undefined));
    if (last?.breaks === sent.breaks) {
      this.#expect(
        prefix.every((part, n) => part === sent.parts[n]),
        "a request does not extend the last",
      );
    }
    this.#requests.set(session, [...history, sent]);
  }

  /** Once all is at rest, holds each session's log against what really happened. */
  async audit(session, events) {
    const requested = new Map(
      events.filter(({ type }) => type === "call.requested").map((event) => [`c${event.seq}`, event.data]),
    );
    const ended = new Map(
      events.filter(({ type }) => type === "call.finished").map(({ data }) => [data.call, data.status]),
    );
    const nestedIn = (id, kind) => [...requested].filter(([, data]) => data.parent === id && data.kind === kind);
    for (const [id, { kind, name }] of requested) {
      const status = ended.get(id);
      const happened = this.effects.has(`${session.name} ${id}`);
      const approval = events.find(
        ({ type, data }) => type === "wait.opened" && data.call === id && data.kind === "approval",
      );
      const approved = events.some(({ data }) => data.wait === `w${approval?.seq}` && data.answer === "approve");
      if (["denied", "cancelled"].includes(status))
        assert.ok(!happened, `${id} had its effect, but the log says ${status}`);
      if (status === "ok" && ["keyed", "checked", "reported", "asked", "approved", "slow"].includes(name)) {
        assert.ok(happened, `the log says that ${id} is done, but its effect was lost`);
      }
      if (name === "approved" && happened) assert.ok(approved, `${id} ran with no approval`);
      if (kind !== "tool" || name !== "flow" || !["error", "cancelled"].includes(status)) continue;
      // A person who settles a workflow that keeps killing the process does not want its code run again.
      if (events.some(({ type, data }) => type === "wait.opened" && data.call === id)) continue;
      const steps = nestedIn(id, "step").filter(([step, data]) => ended.get(step) === "ok" && data.name !== "winner");
      const undone = nestedIn(id, "undo").filter(([, data]) => !/^c\d/.test(data.name));
      assert.equal(undone.length, steps.length, `${id} failed, and did not compensate each finished step once`);
    }
    for (const { type, data } of events) {
      if (type === "run.failed") assert.match(data.code, /^(model-down|store-)/, data.message);
    }
    const count = events.filter(({ type }) => type === "model.requested").length;
    if (!count) return;
    // The last request always went out, and any process can rebuild it.
    const { prompt } = await session.prompt(count);
    const rebuilt = [prompt.setup, ...prompt.messages].map((part) => JSON.stringify(part));
    const sent = this.#requests.get(prompt.session)?.at(-1);
    if (session.name === "root") assert.deepEqual(rebuilt, sent?.parts, "the log does not rebuild the last request");
  }
}
