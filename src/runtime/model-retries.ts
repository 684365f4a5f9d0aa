// A model back end makes one attempt. This file decides whether to retry, when, and with which model.

import { setTimeout as sleep } from "node:timers/promises";
import { milliseconds } from "../core/duration.ts";
import { tokensOf } from "../core/usage.ts";
import { type Model, ModelError, type Reply, type RequestContext } from "../models/model.ts";
import { isProvider } from "../models/providers.ts";
import { monotonic } from "../tools/clock.ts";

const DEFAULT_RETRY_FOR = 600_000;
/** A server that has never answered more likely has a wrong address than a restart in progress. */
const RETRY_UNREACHED_FOR = 4000;
const BACKOFF = { first: 500, longest: 30_000 };
/** A wait this short is honoured even past `retryFor`, and does not justify switching models, which loses the cache. */
const SHORT_WAIT = 5000;
/** How often a model may fail before a fallback is tried. */
const FAILURES_BEFORE_FALLBACK = 3;

/** A model's failures since the last reply. Times are in milliseconds. */
interface Outage {
  error: ModelError;
  failures: number;
  /** Time spent in our own back-off, and in attempts that streamed nothing. */
  stalled: number;
  /** Time spent in waits that the server asked for, which are budgeted separately. */
  requested: number;
  /** When to retry, by the monotonic clock. Absent once the retries are exhausted. */
  readyAt?: number;
}

/** Tells the caller to log a new request, with another model or the same one. */
export class Fallback {
  readonly model: Model;

  constructor(model: Model) {
    this.model = model;
  }
}

export interface ModelRequest {
  model: Model;
  /** The candidate models, this one included, in order of preference. */
  models?: readonly Model[];
  context: RequestContext;
  attempt(context: RequestContext): Promise<Reply>;
  /** Whether the log shows that the model's server has ever answered. */
  hasAnswered?(): Promise<boolean>;
  /** The caller can work around this error by changing the request, so it is thrown at once. */
  hasWorkaround?(error: ModelError): boolean;
  /** The failed attempt used the request's budget reservation, so a retry needs a new one. */
  usedReservation?(): boolean;
}

/** The models whose servers have answered in this process. */
const reached = new WeakSet<Model>();

/** Retries one session's model requests. */
export class ModelRetries {
  readonly #outages = new Map<Model, Outage>();

  /** Returns a reply or a model to fall back to, or throws the last error. */
  async ask(request: ModelRequest): Promise<Reply | Fallback> {
    try {
      const outcome = await this.#ask(request);
      if (!(outcome instanceof Fallback)) this.#outages.clear();
      return outcome;
    } catch (error) {
      // A request that is changed and made again is still in the same outage.
      if (!(error instanceof ModelError && request.hasWorkaround?.(error))) this.#outages.clear();
      throw error;
    }
  }

  async #ask(request: ModelRequest): Promise<Reply | Fallback> {
    const { model, models = [model], context } = request;
    for (;;) {
      await this.#wait(model, context);
      let progressAt = monotonic();
      const onDelta: RequestContext["onDelta"] = (delta) => {
        if (["text", "reasoning", "input"].includes(delta.kind)) progressAt = monotonic();
        context.onDelta(delta);
      };
      let error: unknown;
      try {
        const reply = await request.attempt({ ...context, onDelta });
        reached.add(model);
        return await withCost(model, reply);
      } catch (thrown) {
        context.signal.throwIfAborted();
        error =
          thrown instanceof ModelError ? thrown : (await import("../models/client.ts")).classifyError(model, thrown);
      }
      if (!(error instanceof ModelError)) throw error;
      if (error.code !== "model-unreachable") reached.add(model);
      if (request.hasWorkaround?.(error)) throw error;
      // A misconfigured fallback must not end the retries of a model that is only busy.
      const isBrokenFallback =
        MISCONFIGURED.includes(error.code) && [...this.#outages.keys()].some((one) => one !== model);
      if (!error.retryable && !isBrokenFallback && error.code !== "content-refused") throw error;

      const isNew = !reached.has(model) && !(await request.hasAnswered?.());
      const outage = this.#recordFailure(model, error, monotonic() - progressAt, isNew);
      const next = this.#choose(model, outage, models);
      if (!next) throw error;
      context.onDelta({ type: "delta", kind: "reset", text: "" });
      if (next === model && request.usedReservation?.()) return new Fallback(model);
      if (next === model) continue;
      const cause = outage.readyAt === undefined ? error.message : error.summary;
      const verb = models.indexOf(next) > models.indexOf(model) ? "Falling back to" : "Going back to";
      context.onDelta({ type: "delta", kind: "notice", text: `${cause} ${verb} ${next.id}.` });
      return new Fallback(next);
    }
  }

  async #wait(model: Model, { onDelta, signal }: RequestContext): Promise<void> {
    const outage = this.#outages.get(model);
    const wait = (outage?.readyAt ?? 0) - monotonic();
    if (!outage || wait <= 0) return;
    const text = `${outage.error.summary} Asking again in ${(wait / 1000).toFixed(wait < 10_000 ? 1 : 0)} s.`;
    onDelta({ type: "delta", kind: "notice", text, until: Math.round(Date.now() + wait) });
    await sleep(Math.ceil(wait), undefined, { signal });
  }

  #recordFailure(model: Model, error: ModelError, silence: number, isNew: boolean): Outage {
    const known = this.#outages.get(model);
    const outage = known ?? { error, failures: 0, stalled: 0, requested: 0 };
    // The retry time starts at the first failure, so that a long stall is retried too, unless the server has never
    // answered.
    if (known || isNew) outage.stalled += silence;
    outage.error = error;
    outage.failures++;
    const budget = Math.min(
      milliseconds(model.retryFor ?? DEFAULT_RETRY_FOR),
      isNew ? RETRY_UNREACHED_FOR : Number.POSITIVE_INFINITY,
    );
    const most = Math.min(model.retries ?? Number.POSITIVE_INFINITY, error.retries ?? Number.POSITIVE_INFINITY);
    const wait = error.retryable && outage.failures <= most ? nextDelay(outage, budget) : undefined;
    outage.readyAt = wait === undefined ? undefined : monotonic() + wait;
    this.#outages.set(model, outage);
    return outage;
  }

  /** Keeps the current model while the outage may be brief, then picks whichever is ready soonest. */
  #choose(current: Model, { failures, readyAt }: Outage, models: readonly Model[]): Model | undefined {
    const isBrief = readyAt !== undefined && readyAt - monotonic() <= SHORT_WAIT;
    if (isBrief && failures < FAILURES_BEFORE_FALLBACK) return current;
    const ready = models.flatMap((model) => {
      const at = this.#outages.has(model) ? this.#outages.get(model)?.readyAt : 0;
      return at === undefined ? [] : [{ model, at }];
    });
    return ready.toSorted((a, b) => a.at - b.at)[0]?.model;
  }
}

export async function withCost(model: Model, reply: Reply): Promise<Reply> {
  const { usage } = reply;
  const mayHavePrice = model.price || isProvider(model.id.split("/")[0] ?? "");
  if (usage.cost !== undefined || !mayHavePrice || !tokensOf(usage)) return reply;
  const cost = await (await import("../models/client.ts")).costById(model, usage);
  return cost === undefined ? reply : { ...reply, usage: { ...usage, cost } };
}

const MISCONFIGURED = ["model-auth", "model-quota", "model-not-found", "model-unreachable", "invalid-model"];

/** The delay before the next attempt, which is charged to the outage. Undefined once the retry time is used up. */
function nextDelay(outage: Outage, budget: number): number | undefined {
  const { retryAfter } = outage.error;
  if (outage.stalled >= budget || outage.requested >= budget) return undefined;
  if (retryAfter) {
    if (retryAfter > Math.max(budget, SHORT_WAIT)) return undefined;
    outage.requested += retryAfter;
    // Jitter, so that sessions which were given the same time do not all retry at once.
    return retryAfter + Math.random() * Math.min(1000, retryAfter / 10);
  }
  const grown = Math.min(BACKOFF.first * 2 ** (outage.failures - 1), BACKOFF.longest) * (1 - Math.random() / 4);
  const wait = Math.min(grown, budget - outage.stalled);
  outage.stalled += wait;
  return wait;
}
