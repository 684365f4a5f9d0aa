// Token and cost limits are hard limits: each request's worst case is reserved before it is sent.
//
// A child whose wait has `reserved` owns that much of its parent's budget and is bound only by its own limit, so it can
// run in any process. Any other child draws on its ancestors' budgets as it goes, so they must be in this process.

import { setTimeout as sleep } from "node:timers/promises";
import {
  type Amount,
  allocate,
  amountOf,
  DIMENSIONS,
  estimatedUsage,
  NOTHING_SPENT,
  type RequestEstimate,
} from "../core/budget.ts";
import type { Problem } from "../core/errors.ts";
import { overBudgetProblem } from "../core/limits.ts";
import type { Call, State } from "../core/state.ts";
import { NO_USAGE, type Usage } from "../core/usage.ts";
import type { SharedBudget } from "../tools/extension.ts";
import type { Stop } from "../tools/stop.ts";
import { Log } from "./log.ts";
import { BYTES_PER_TOKEN } from "./request-estimate.ts";
import type { Run } from "./run.ts";

/** How often to poll an extension's budget, which other processes share. */
const POLL_MS = 200;

/** One session's spending within a tree. It outlives the session's run, until the parent has logged the outcome. */
interface Account {
  state: State;
  /** Reserved for its current request. */
  held: Amount;
  /** Keyed by the call that spawned each child. */
  children: Map<string, Account>;
}

const childCalls = ({ calls }: State) => Object.values(calls).filter(({ wait }) => wait?.kind === "child");

export class Budget {
  readonly #run: Run;
  readonly #account: Account;
  /** Callbacks that wait for a reservation to end, shared by the whole tree. */
  readonly #waiting: Set<() => void>;
  /** An extension may hold a reservation that has not been settled. */
  #isOpen: boolean;
  #estimate?: RequestEstimate;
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

  /** The parent's call that spawned this session. */
  get #call(): Call | undefined {
    const { parent, state } = this.#run;
    return parent?.state.calls[state.parent?.call ?? ""];
  }

  /**
   * Returns the estimate with its output limit lowered to fit, a problem if it cannot fit, or undefined with no budget.
   */
  async reserve(estimate: () => Promise<RequestEstimate>, stop: Stop): Promise<RequestEstimate | Problem | undefined> {
    const { ctx, extensions } = this.#run;
    this.release();
    await this.#settled;
    const budgets: SharedBudget[] = [];
    for (const { budget } of extensions) if (budget && (await budget.applies(ctx))) budgets.push(budget);
    const isLimited = this.#limits().length > 0;
    if (!isLimited && !budgets.length) return undefined;

    const { signal } = stop;
    let request = await estimate();
    if (isLimited) {
      const granted = await this.#reserveInTree(request, signal);
      if (typeof granted !== "number") return granted;
      request = { ...request, maxOutput: granted };
    }
    for (const budget of budgets) {
      for (;;) {
        signal.throwIfAborted();
        this.#isOpen = true;
        const asking = Promise.resolve(budget.reserve(request, ctx));
        this.#settled = asking.catch(() => {});
        const granted = await asking;
        if (typeof granted === "object") return granted;
        if (granted !== "wait") {
          request = { ...request, maxOutput: granted };
          break;
        }
        await sleep(POLL_MS, undefined, { signal });
      }
    }
    this.#estimate = request;
    return request;
  }

  /** The usage to charge if the request ends with no reply, since providers still bill it. Undefined with no budget. */
  get unansweredUsage(): Usage | undefined {
    const request = this.#estimate;
    return request && estimatedUsage(request, Math.min(request.maxOutput, Math.ceil(this.streamed / BYTES_PER_TOKEN)));
  }

  /** Call it once the request's usage is in the state, or the request will not be made. */
  release(): void {
    const { ctx, extensions } = this.#run;
    this.#estimate = undefined;
    this.streamed = 0;
    if (this.#account.held !== NOTHING_SPENT) {
      this.#account.held = NOTHING_SPENT;
      for (const wake of this.#waiting) wake();
    }
    if (!this.#isOpen) return;
    this.#isOpen = false;
    // If settling fails, the session's next reservation replaces this one.
    this.#settled = this.#settled.then(() => Promise.allSettled(extensions.map(({ budget }) => budget?.settle(ctx))));
  }

  async close(): Promise<void> {
    this.release();
    await this.#settled;
  }

  /** Waits until `asked` is not blocked by other reservations, then calls `spawn` with the remaining budget. */
  async reserveForChild<T>(asked: Partial<Amount>, stop: Stop, spawn: (left: Amount) => T): Promise<T> {
    for (;;) {
      await this.#load();
      const { left, free } = this.#remaining();
      const isHeld = (name: keyof Amount) =>
        asked[name] !== undefined && free[name] < Math.min(asked[name], left[name]);
      if (stop.cause || !DIMENSIONS.some(isHeld)) return spawn(left);
      await this.#nextRelease(stop.signal);
    }
  }

  /** Loads the spending of children that ran before this run began. After it, `#remaining` is exact. */
  async #load(): Promise<void> {
    if (this.#limits().length) await loadChildren(this.#run.root, this.#run.root.budget.#account);
  }

  /** The tightest limits on this session. `left` is unspent, and `free` is also unreserved. */
  #remaining(): { left: Amount; free: Amount; limit: Amount } {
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

  async #reserveInTree(request: RequestEstimate, signal: AbortSignal): Promise<number | Problem> {
    for (;;) {
      await this.#load();
      signal.throwIfAborted();
      // Nothing is awaited from here to the reservation, so siblings see each other's.
      const { left, free, limit } = this.#remaining();
      const allocation = allocate(request, left, free);
      if (allocation === "wait") await this.#nextRelease(signal);
      else if ("exhausted" in allocation) return overBudgetProblem(allocation.exhausted, limit[allocation.exhausted]);
      else {
        this.#account.held = allocation.amount;
        return allocation.outputTokens;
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

/** What an account's descendants have spent or own but not yet reported to its log, and what their requests reserve. */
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
