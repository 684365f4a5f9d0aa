// Notifications are derived from the logs, behind a stored cursor, so they survive the process that saw the event. Each
// is stored before the cursor passes it, and deleted once it has been delivered.

import { hash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { codeOf, messageOf, PerdureError } from "../../core/errors.ts";
import { JsonDocuments } from "../../host/documents.ts";
import { type Cursor, notificationsOf, type SessionRow } from "../../host/notifications.ts";
import type { Runtime } from "../../index.ts";
import { checkSecret, signedHeaders } from "./signatures.ts";

export interface OutgoingWebhook {
  url: string;
  /** Signs each notification, as Standard Webhooks does. */
  secret: string;
  /** Only this tenant's sessions. All tenants' by default. */
  tenant?: string;
}

interface PendingNotification {
  /** A hash of the URL, which may hold a secret. */
  to: string;
  body: string;
  attempts: number;
  due: number;
}

const SWEEP_MS = 500;
const PAGE = 200;
/** How late a commit may show, and how far a fleet's clocks may differ. */
const SLACK_MS = 30_000;
const TIMEOUT_MS = 15_000;
const CONCURRENCY = 20;
/** With waits that double from a second to an hour, this is about three days. */
const MAX_ATTEMPTS = 84;

const HOUR = 3_600_000;
const GONE = 410;

/** With some jitter, so that what failed together is not tried together, and no sooner than the receiver asked. */
function backOff(attempts: number, retryAfter = ""): number {
  const asked = Number(retryAfter) * 1000 || Date.parse(retryAfter) - Date.now() || 0;
  return Math.min(Math.max(1000 * 2 ** (attempts - 1), asked), HOUR) * (1 + Math.random() / 10);
}

const shortHash = (text: string) => hash("sha256", text).slice(0, 32);

export class Outbox {
  readonly #runtime: Runtime;
  readonly #hooks: Map<string, OutgoingWebhook>;
  readonly #report: (error: unknown) => void;
  /** `since` is when notifications were first enabled. All sessions last updated before `upTo` have been read. */
  readonly #marks: JsonDocuments<{ since: number; upTo: number }>;
  readonly #cursors: JsonDocuments<Cursor>;
  readonly #pending: JsonDocuments<PendingNotification>;
  readonly #stopped = new AbortController();
  readonly #sending = new Map<string, Promise<void>>();
  /** The `updatedAt` at which each recent session was read. */
  #read = new Map<string, number>();
  #running?: Promise<void>;

  constructor(runtime: Runtime, hooks: readonly OutgoingWebhook[], report: (error: unknown) => void) {
    for (const { url, secret } of hooks) {
      const { protocol = "", host, username } = URL.parse(url) ?? {};
      if (!/^https?:$/.test(protocol) || username) {
        throw new PerdureError("invalid-webhook", 'Each "url" in "notify" must be http or https, with no user name.');
      }
      checkSecret(secret, `The notification to ${host}`, "standard");
    }
    const { documents } = runtime.store;
    this.#runtime = runtime;
    this.#hooks = new Map(hooks.map((hook) => [shortHash(`${hook.url} ${hook.tenant}`), hook]));
    this.#report = report;
    this.#marks = new JsonDocuments(documents, "notify-mark");
    this.#cursors = new JsonDocuments(documents, "notify-cursor");
    this.#pending = new JsonDocuments(documents, "notify-pending");
  }

  async start(): Promise<void> {
    if (!this.#hooks.size) return;
    const now = this.#runtime.services.clock.now();
    await this.#marks.update("all", (mark) => mark ?? { since: now, upTo: now });
    this.#running = this.#run();
  }

  async stop(): Promise<void> {
    this.#stopped.abort();
    await this.#running;
    await Promise.all(this.#sending.values());
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopped;
    while (!signal.aborted) {
      await this.#collect().catch(this.#report);
      await this.#sendDue().catch(this.#report);
      await sleep(SWEEP_MS, undefined, { signal, ref: false }).catch(() => {});
    }
  }

  async #collect(): Promise<void> {
    const { store, services } = this.#runtime;
    const began = services.clock.now();
    const { since = began, upTo = began } = (await this.#marks.get("all")) ?? {};
    const read = new Map<string, number>();
    for (let page: SessionRow[] = [], more = true; more; ) {
      page = await store.list({ parent: null, before: page.at(-1), limit: PAGE });
      const recent = page.filter(({ updatedAt }) => updatedAt >= upTo - SLACK_MS);
      more = recent.length === PAGE;
      for (const row of recent) {
        if (this.#stopped.signal.aborted) return;
        if (this.#read.get(row.id) !== row.updatedAt) await this.#collectFrom(row, since).catch(this.#skipUnreadable);
        // Another commit could still come in the same millisecond.
        if (row.updatedAt < began - SWEEP_MS) read.set(row.id, row.updatedAt);
      }
    }
    this.#read = read;
    if (began - upTo > SLACK_MS) await this.#marks.update("all", () => ({ since, upTo: began }));
  }

  /** One unreadable log must not block the others' notifications. If the store is unreachable, the sweep is retried. */
  readonly #skipUnreadable = (error: unknown): void => {
    if (!["newer-format", "store-damaged"].includes(codeOf(error))) throw error;
    this.#report(error);
  };

  async #collectFrom(row: SessionRow, since: number): Promise<void> {
    const before = await this.#cursors.get(row.id);
    const { notifications, cursor } = await notificationsOf(this.#runtime, row, before, since);
    for (const { key, ...notification } of notifications) {
      for (const [to, { tenant = row.tenant }] of this.#hooks) {
        if (tenant !== row.tenant) continue;
        const pending = { to, body: JSON.stringify(notification), attempts: 0, due: 0 };
        await this.#pending.swap(`msg_${shortHash(`${to} ${row.id} ${key}`)}`, undefined, pending);
      }
    }
    if (JSON.stringify(cursor) !== JSON.stringify(before)) await this.#cursors.swap(row.id, before, cursor);
  }

  async #sendDue(): Promise<void> {
    const all = await this.#pending.entries();
    const due = all.filter(([, { due }]) => due <= Date.now());
    // Each receiver has a lane of its own, so one that hangs delays no other.
    for (const [to, hook] of this.#hooks) {
      if (this.#sending.has(to)) continue;
      const queue = due.filter(([, pending]) => pending.to === to).values();
      const work = async () => {
        for (const [id, pending] of queue) await this.#send(hook, id, pending).catch(this.#report);
      };
      const lane = Promise.all(Array.from({ length: CONCURRENCY }, work));
      this.#sending.set(
        to,
        lane.then(() => void this.#sending.delete(to)),
      );
    }
  }

  async #send(hook: OutgoingWebhook, id: string, pending: PendingNotification): Promise<void> {
    // Postponing it first claims it against other processes, and schedules the retry if this one dies.
    const claimed = { ...pending, attempts: pending.attempts + 1, due: Date.now() + TIMEOUT_MS };
    if (this.#stopped.signal.aborted || !(await this.#pending.swap(id, pending, claimed))) return;
    const { failure, gone, retryAfter } = await deliver(hook, id, pending.body);
    const { attempts } = claimed;
    const again = failure !== undefined && !gone && attempts < MAX_ATTEMPTS;
    const due = Math.round(Date.now() + backOff(attempts, retryAfter));
    await this.#pending.swap(id, claimed, again ? { ...claimed, due } : undefined);
    if (failure === undefined || (again && attempts > 1)) return;
    const next = again ? "It will be tried again." : `It is given up at attempt ${attempts}.`;
    throw new PerdureError("webhook-failed", `${new URL(hook.url).host} did not take ${id}: ${failure}. ${next}`);
  }
}

async function deliver({ url, secret }: OutgoingWebhook, id: string, body: string) {
  try {
    const response = await fetch(url, {
      method: "POST",
      headers: { "content-type": "application/json", ...signedHeaders(secret, id, body) },
      body,
      redirect: "manual",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    await response.body?.cancel().catch(() => {});
    const { ok, status, headers } = response;
    const retryAfter = headers.get("retry-after") ?? undefined;
    return ok ? {} : { failure: `it answered ${status}`, gone: status === GONE, retryAfter };
  } catch (error) {
    return { failure: messageOf(Object(error).cause ?? error) };
  }
}
