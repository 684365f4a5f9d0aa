// A limit on tokens or cost is a ceiling: each request's worst case is reserved before it is sent.
//
// A child whose wait has `reserved` owns that much of its parent's budget, and answers only to its own limit, so it can
// run anywhere. Any other child draws on the budgets above it as it goes, which needs them to be in this process.

import { setTimeout as sleep } from "node:timers/promises";
import {
  type Amount,
  allot,
  amountOf,
  type Demand,
  DIMENSIONS,
  estimatedUsage,
  NOTHING_SPENT,
} from "../core/budget.ts";
import type { Problem } from "../core/errors.ts";
import { unaffordable } from "../core/limits.ts";
import type { Call, State } from "../core/state.ts";
import { NO_USAGE, type Usage } from "../core/usage.ts";
import type { SharedBudget } from "../tools/extension.ts";
import type { Stop } from "../tools/stop.ts";
import { BYTES_PER_TOKEN } from "./demand.ts";
import { Log } from "./log.ts";
import type { Run } from "./run.ts";

/** How often an extension's budget, which other processes share, is asked again. */
const POLL_MS = 200;

/** A session's part in a tree's spending. It outlasts the session's run, until the parent has logged the outcome. */
interface Account {
  state: State;
  /** Reserved for its request. */
  held: Amount;
  /** By the call that spawned each. */
  children: Map<string, Account>;
}

const childCalls = ({ calls }: State) => Object.values(calls).filter(({ wait }) => wait?.kind === "child");

export class Budget {
  readonly #run: Run;
  readonly #account: Account;
  /** Of the whole tree: those who wait for a reservation to end. */
  readonly #waiting: Set<() => void>;
  /** Extensions that may hold a reservation have yet to be told of its end. */
  #isOpen: boolean;
  #demand?: Demand;
  /** The bytes that the request's current attempt has streamed. */
  streamed = 0;
  #settled: Promise<unknown> = Promise.resolve();

  constructor(run: Run) {
    this.#run = run;
    this.#account = { state: run.state, held: NOTHING_SPENT, children: new Map() };
    this.#waiting = run.parent ? run.parent.budget.#waiting : new Set();
    const above = run.parent?.budget;
    if (above && this.#call && above.#limits().length) above.#account.children.set(this.#call.id, this.#account);
    // An owner that died between a reply and its calls may have left a reservation, which children would wait for.
    this.#isOpen = Object.keys(run.state.calls).length > 0;
  }

  /** The parent's call that this session answers. */
  get #call(): Call | undefined {
    const { parent, state } = this.#run;
    return parent?.state.calls[state.parent?.call ?? ""];
  }

  /** Gives the request with its output limit lowered to what is left, why it cannot be sent, or nothing if no budget applies. */
  async reserve(estimate: () => Promise<Demand>, stop: Stop): Promise<Demand | Problem | undefined> {
    const { ctx, extensions } = this.#run;
    this.release();
    await this.#settled;
    const budgets: SharedBudget[] = [];
    for (const { budget } of extensions) if (budget && (await budget.applies(ctx))) budgets.push(budget);
    const isLimited = this.#limits().length > 0;
    if (!isLimited && !budgets.length) return undefined;

    const { signal } = stop;
    let demand = await estimate();
    if (isLimited) {
      const granted = await this.#reserveInTree(demand, signal);
      if (typeof granted !== "number") return granted;
      demand = { ...demand, mostOutput: granted };
    }
    for (const budget of budgets) {
      for (;;) {
        signal.throwIfAborted();
        this.#isOpen = true;
        const asking = Promise.resolve(budget.reserve(demand, ctx));
        this.#settled = asking.catch(() => {});
        const granted = await asking;
        if (typeof granted === "object") return granted;
        if (granted !== "wait") {
          demand = { ...demand, mostOutput: granted };
          break;
        }
        await sleep(POLL_MS, undefined, { signal });
      }
    }
    this.#demand = demand;
    return demand;
  }

  /** What the request has used if it ends with no reply, which its provider bills all the same. Nothing without a budget. */
  get unanswered(): Usage | undefined {
    const demand = this.#demand;
    return demand && estimatedUsage(demand, Math.min(demand.mostOutput, Math.ceil(this.streamed / BYTES_PER_TOKEN)));
  }

  /** Call it once the request's usage is in the state, or the request will not be made. */
  release(): void {
    const { ctx, extensions } = this.#run;
    this.#demand = undefined;
    this.streamed = 0;
    if (this.#account.held !== NOTHING_SPENT) {
      this.#account.held = NOTHING_SPENT;
      for (const wake of this.#waiting) wake();
    }
    if (!this.#isOpen) return;
    this.#isOpen = false;
    // If that fails, the session's next reservation takes this one's place.
    this.#settled = this.#settled.then(() => Promise.allSettled(extensions.map(({ budget }) => budget?.settle(ctx))));
  }

  async close(): Promise<void> {
    this.release();
    await this.#settled;
  }

  /** Calls `spawn` with what is left, at a moment when a child could own as much of it as is `asked`. */
  async share<T>(asked: Partial<Amount>, stop: Stop, spawn: (left: Amount) => T): Promise<T> {
    for (;;) {
      await this.#load();
      const { left, free } = this.#room();
      const isHeld = (name: keyof Amount) =>
        asked[name] !== undefined && free[name] < Math.min(asked[name], left[name]);
      if (stop.cause || !DIMENSIONS.some(isHeld)) return spawn(left);
      await this.#nextRelease(stop.signal);
    }
  }

  /** Reads what children have spent that ran before this run began. After it, `#room` is exact. */
  async #load(): Promise<void> {
    if (this.#limits().length) await loadChildren(this.#run.root, this.#run.root.budget.#account);
  }

  /** The tightest of the limits that bind this session: what is `left` of each, and what is `free` of reservations too. */
  #room(): { left: Amount; free: Amount; limit: Amount } {
    const none = () => ({ tokens: Number.POSITIVE_INFINITY, cost: Number.POSITIVE_INFINITY });
    const room = { left: none(), free: none(), limit: none() };
    for (const { account, name, limit } of this.#limits()) {
      const below = unreported(account, name);
      const left = limit - (account.state.turn?.spent[name] ?? 0) - below.spent;
      if (left < room.left[name]) [room.left[name], room.limit[name]] = [left, limit];
      room.free[name] = Math.min(room.free[name], left - below.held);
    }
    return room;
  }

  #limits(names: readonly (keyof Amount)[] = DIMENSIONS): { account: Account; name: keyof Amount; limit: number }[] {
    const { state, parent } = this.#run;
    const own = names.flatMap((name) => {
      const limit = state.turn && state.config?.limits[name];
      return limit === undefined ? [] : { account: this.#account, name, limit };
    });
    if (!parent) return own;
    const reserved = this.#call?.wait?.reserved;
    return [...own, ...parent.budget.#limits(names.filter((name) => reserved?.[name] === undefined))];
  }

  async #reserveInTree(demand: Demand, signal: AbortSignal): Promise<number | Problem> {
    for (;;) {
      await this.#load();
      signal.throwIfAborted();
      // Nothing is awaited from here to the reservation, so siblings see each other's.
      const { left, free, limit } = this.#room();
      const allotment = allot(demand, left, free);
      if (allotment === "wait") await this.#nextRelease(signal);
      else if ("short" in allotment) return unaffordable(allotment.short, limit[allotment.short]);
      else {
        this.#account.held = allotment.amount;
        return allotment.outputTokens;
      }
    }
  }

  #nextRelease(signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const wake = () => {
        this.#waiting.delete(wake);
        signal.removeEventListener("abort", wake);
        resolve();
      };
      this.#waiting.add(wake);
      signal.addEventListener("abort", wake);
    });
  }
}

/** What the sessions below an account have spent or own that its log does not show yet, and what their requests hold. */
function unreported({ state, children }: Account, name: keyof Amount): { spent: number; held: number } {
  const sum = { spent: 0, held: 0 };
  for (const { id, wait, child } of childCalls(state)) {
    const reported = amountOf(child?.usage ?? NO_USAGE)[name];
    const reserved = wait?.reserved?.[name];
    const account = children.get(id);
    if (reserved !== undefined) sum.spent += Math.max(0, reserved - reported);
    else if (account) {
      const below = unreported(account, name);
      sum.spent += Math.max(0, amountOf(account.state.usage)[name] - reported) + below.spent;
      sum.held += account.held[name] + below.held;
    }
  }
  return sum;
}

async function loadChildren(root: Run, { state, children }: Account): Promise<void> {
  const { store } = root.services;
  for (const id of children.keys()) if (!state.calls[id]) children.delete(id);
  for (const { id, wait } of childCalls(state)) {
    const row = children.has(id) ? undefined : await store.find(root.journal.row.tenant, { name: wait?.name ?? "" });
    const log = row && (await new Log(store, row).load());
    // The child may have begun to run meanwhile.
    if (log && !children.has(id)) children.set(id, { state: log.state, held: NOTHING_SPENT, children: new Map() });
    const account = children.get(id);
    if (account) await loadChildren(root, account);
  }
}
