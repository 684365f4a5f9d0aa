import { type Duration, milliseconds } from "../core/duration.ts";
import { PerdureError } from "../core/errors.ts";
import { checkOptions, type OptionNames } from "../core/options.ts";

/** How a call that throws is tried again. All attempts share one idempotency key. */
export interface RetryOptions {
  /** The most attempts, the first included. */
  attempts: number;
  /** The wait after the first failure, one second by default. An error's own `retryAfter` takes precedence. */
  delay?: Duration;
  /** What each wait is multiplied by, 2 by default. */
  factor?: number;
  /** The longest that a wait grows, 100 times `delay` by default. */
  maxDelay?: Duration;
  /** Whether this error is worth another attempt. All are, by default. */
  if?(error: Error & Record<string, unknown>): boolean | Promise<boolean>;
}

/** A limit shared by all calls with the same name, in every process on the store. */
export interface SharedLimit {
  name: string;
  /** The most attempts that run at once. */
  concurrency?: number;
  /** The most attempts that start in any span of this length. */
  rate?: { calls: number; per: Duration };
}

const RETRY: OptionNames<RetryOptions> = { attempts: true, delay: true, factor: true, maxDelay: true, if: true };
const LIMIT: OptionNames<SharedLimit> = { name: true, concurrency: true, rate: true };

/** A process keeps the session during a retry delay up to this long, and releases it for a longer one. */
export const SHORT_WAIT_MS = 60_000;

export const isCount = (value: unknown) => (Number.isInteger(value) || value === Infinity) && Number(value) >= 1;

interface Attempted {
  retry?: RetryOptions;
  limit?: SharedLimit;
  recovery?: unknown;
}

export function checkRetryOptions({ retry, limit, recovery }: Attempted, owner: string, code: string): void {
  const refuse = (problem: string) => new PerdureError(code, `${owner} ${problem}.`);
  if (recovery === "replay" && (retry || limit)) throw refuse('takes no "retry" or "limit". Give them to its steps');
  if (retry !== undefined) {
    if (!isCount(retry?.attempts)) throw refuse('needs a "retry" such as { attempts: 3, delay: "1s" }');
    checkOptions(retry, RETRY, `"retry" of ${owner.replace("The", "the")}`, code);
    for (const duration of [retry.delay, retry.maxDelay]) milliseconds(duration ?? 0);
    if (!((retry.factor ?? 1) >= 1)) throw refuse('needs 1 or more as "retry.factor"');
    if (retry.if !== undefined && typeof retry.if !== "function") throw refuse('needs a function as "retry.if"');
  }
  if (limit === undefined) return;
  const { name, concurrency, rate } = limit ?? {};
  if (typeof name === "string") checkOptions(limit, LIMIT, `"limit" of ${owner.replace("The", "the")}`, code);
  const isRate = !rate || (isCount(rate.calls) && milliseconds(rate.per) > 0);
  if (typeof name !== "string" || !name || !(concurrency || rate) || !isCount(concurrency ?? 1) || !isRate) {
    throw refuse('needs a "limit" such as { name: "mail", concurrency: 4, rate: { calls: 10, per: "1s" } }');
  }
}

/** How long to wait after this attempt threw, or nothing if it was the last. */
export async function retryDelay(retry: RetryOptions, attempt: number, error: unknown): Promise<number | undefined> {
  if (attempt >= retry.attempts) return undefined;
  try {
    if (retry.if && !(await retry.if(error as Error & Record<string, unknown>))) return undefined;
  } catch {
    // The call's own error is the one to report.
    return undefined;
  }
  const first = milliseconds(retry.delay ?? 1000);
  const longest = retry.maxDelay === undefined ? first * 100 : milliseconds(retry.maxDelay);
  return retryAfterOf(error) ?? Math.min(first && first * (retry.factor ?? 2) ** (attempt - 1), longest);
}

function retryAfterOf(error: unknown): number | undefined {
  const { retryAfter } = Object(error);
  try {
    return retryAfter === undefined || retryAfter === null ? undefined : milliseconds(retryAfter);
  } catch {
    return undefined;
  }
}
