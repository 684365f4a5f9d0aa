// A back end makes one attempt. Whether to make another, when, and with which model is decided here.

import { setTimeout as sleep } from "node:timers/promises";
import { milliseconds } from "../core/duration.ts";
import { tokensOf } from "../core/usage.ts";
import { type Model, ModelError, type Reply, type RequestContext } from "../models/model.ts";
import { isProvider } from "../models/providers.ts";
import { monotonic } from "../tools/clock.ts";

const DEFAULT_RETRY_FOR = 600_000;
/** A server that has never answered is more often misnamed than restarting. */
const RETRY_UNREACHED_FOR = 4000;
const BACKOFF = { first: 500, longest: 30_000 };
/** A wait this short is kept even past `retryFor`, and is not worth a change of model, which loses the cache. */
const SHORT_WAIT = 5000;
/** How often a model may fail before a fallback is tried. */
const FAILURES_BEFORE_FALLBACK = 3;

/** How a model has fared since the last reply. Times are in milliseconds. */
interface Outage {
  error: ModelError;
  failures: number;
  /** In waits of our own, and in attempts while they streamed nothing. */
  stalled: number;
  /** In waits that the server named, which have an allowance of their own. */
  named: number;
  /** When it may be asked again, by the monotonic clock. Absent once it is given up on. */
  readyAt?: number;
}

/** The request is to be made again with another model, or as a new request with the same. */
export class Fallback {
  readonly model: Model;

  constructor(model: Model) {
    this.model = model;
  }
}

export interface ModelRequest {
  model: Model;
  /** The models that may take the request, this one included, from the most wanted. */
  models?: readonly Model[];
  context: RequestContext;
  attempt(context: RequestContext): Promise<Reply>;
  /** Whether the model's server has ever answered, by what is stored. */
  hasAnswered?(): Promise<boolean>;
  /** The caller can cure this error by changing the request, so it is thrown at once. */
  isCurable?(error: ModelError): boolean;
  /** The failed attempt has used the request's reservation, so the next needs one of its own. */
  isSpent?(): boolean;
}

/** Those whose servers have answered in this process. */
const reached = new WeakSet<Model>();

/** Carries one session's requests through outages. */
export class Retries {
  readonly #outages = new Map<Model, Outage>();

  /** Gives a reply or another model to ask, or throws the error that ended the attempts. */
  async ask(request: ModelRequest): Promise<Reply | Fallback> {
    try {
      const outcome = await this.#ask(request);
      if (!(outcome instanceof Fallback)) this.#outages.clear();
      return outcome;
    } catch (error) {
      // A request that is changed and made again is still in the same outage.
      if (!(error instanceof ModelError && request.isCurable?.(error))) this.#outages.clear();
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
        return await priced(model, reply);
      } catch (thrown) {
        context.signal.throwIfAborted();
        error = thrown instanceof ModelError ? thrown : (await import("../models/client.ts")).classify(model, thrown);
      }
      if (!(error instanceof ModelError)) throw error;
      if (error.code !== "model-unreachable") reached.add(model);
      if (request.isCurable?.(error)) throw error;
      // A fallback that is set up wrongly must not end the wait for a model that is only busy.
      const isBrokenFallback =
        CANNOT_SERVE.includes(error.code) && [...this.#outages.keys()].some((one) => one !== model);
      if (!error.retryable && !isBrokenFallback && error.code !== "content-refused") throw error;

      const isNew = !reached.has(model) && !(await request.hasAnswered?.());
      const outage = this.#count(model, error, monotonic() - progressAt, isNew);
      const next = this.#choose(model, outage, models);
      if (!next) throw error;
      context.onDelta({ type: "delta", kind: "reset", text: "" });
      if (next === model && request.isSpent?.()) return new Fallback(model);
      if (next === model) continue;
      const cause = outage.readyAt === undefined ? error.message : error.words;
      const verb = models.indexOf(next) > models.indexOf(model) ? "Falling back to" : "Going back to";
      context.onDelta({ type: "delta", kind: "notice", text: `${cause} ${verb} ${next.id}.` });
      return new Fallback(next);
    }
  }

  async #wait(model: Model, { onDelta, signal }: RequestContext): Promise<void> {
    const outage = this.#outages.get(model);
    const wait = (outage?.readyAt ?? 0) - monotonic();
    if (!outage || wait <= 0) return;
    const text = `${outage.error.words} Asking again in ${(wait / 1000).toFixed(wait < 10_000 ? 1 : 0)} s.`;
    onDelta({ type: "delta", kind: "notice", text, until: Math.round(Date.now() + wait) });
    await sleep(Math.ceil(wait), undefined, { signal });
  }

  #count(model: Model, error: ModelError, silence: number, isNew: boolean): Outage {
    const known = this.#outages.get(model);
    const outage = known ?? { error, failures: 0, stalled: 0, named: 0 };
    // The allowance begins at the first failure, so that a long stall is retried too, unless nothing ever answered.
    if (known || isNew) outage.stalled += silence;
    outage.error = error;
    outage.failures++;
    const allowance = Math.min(
      milliseconds(model.retryFor ?? DEFAULT_RETRY_FOR),
      isNew ? RETRY_UNREACHED_FOR : Number.POSITIVE_INFINITY,
    );
    const most = Math.min(model.retries ?? Number.POSITIVE_INFINITY, error.retries ?? Number.POSITIVE_INFINITY);
    const wait = error.retryable && outage.failures <= most ? takeWait(outage, allowance) : undefined;
    outage.readyAt = wait === undefined ? undefined : monotonic() + wait;
    this.#outages.set(model, outage);
    return outage;
  }

  /** The same model while its trouble may be brief, and after that whichever can be asked soonest. */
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

export async function priced(model: Model, reply: Reply): Promise<Reply> {
  const { usage } = reply;
  const mayHavePrice = model.price || isProvider(model.id.split("/")[0] ?? "");
  if (usage.cost !== undefined || !mayHavePrice || !tokensOf(usage)) return reply;
  const cost = await (await import("../models/client.ts")).costById(model, usage);
  return cost === undefined ? reply : { ...reply, usage: { ...usage, cost } };
}

const CANNOT_SERVE = ["model-auth", "model-quota", "model-not-found", "model-unreachable", "invalid-model"];

/** How long to wait before the next attempt, charged to the outage. Nothing, once the allowance is used up. */
function takeWait(outage: Outage, allowance: number): number | undefined {
  const { retryAfter } = outage.error;
  if (outage.stalled >= allowance || outage.named >= allowance) return undefined;
  if (retryAfter) {
    if (retryAfter > Math.max(allowance, SHORT_WAIT)) return undefined;
    outage.named += retryAfter;
    // Sessions that were all told the same time must not all come back at once.
    return retryAfter + Math.random() * Math.min(1000, retryAfter / 10);
  }
  const grown = Math.min(BACKOFF.first * 2 ** (outage.failures - 1), BACKOFF.longest) * (1 - Math.random() / 4);
  const wait = Math.min(grown, allowance - outage.stalled);
  outage.stalled += wait;
  return wait;
}
