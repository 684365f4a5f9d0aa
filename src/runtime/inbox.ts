import { randomUUID } from "node:crypto";
import { PerdureError } from "../core/errors.ts";
import { type Draft, draft } from "../core/events.ts";
import { type Call, recall } from "../core/state.ts";
import { openWaits } from "../core/status.ts";
import { GRANTS } from "../policy/permission.ts";
import type { Post, SessionKey, SessionRow } from "../store/store.ts";
import { type Run, TAINT } from "./run.ts";
import { blockedMessage, hasInputGuardrail, screenMessage } from "./screening.ts";

/** How long an interrupt waits for the guardrails to check an earlier message. */
const GRACE_MS = 2000;

/** An inbox entry is stored as the event that it will become. The key deduplicates it, and is random by default. */
export function postOf({ tenant, id }: SessionKey, entry: Draft, key: string = randomUUID()): Post {
  return { to: { tenant, id }, key, body: JSON.stringify(entry) };
}

/** A message with an id is accepted once, because the inbox takes each key once. */
export const messageKey = (id?: string) => (id === undefined ? undefined : `message ${id}`);

/** The first answer to a wait wins, because the inbox takes each key once. */
export const answerKey = (wait: string) => `answer ${wait}`;

export async function childOf({ services, journal }: Run, { wait }: Call): Promise<SessionRow> {
  const row = await services.store.find(journal.row.tenant, { name: wait?.name ?? "" });
  if (row?.parent === journal.row.id) return row;
  throw new PerdureError(
    "no-session",
    `The subagent's session ${wait?.name} is gone. Fork this session to go on without it.`,
  );
}

/** Moves what others sent into the log. An entry leaves the inbox in the commit that logs it. */
export class Inbox {
  stale = true;
  readonly #run: Run;
  readonly #settle: () => void;
  /** Entries stay in the store until their commit lands. */
  readonly #taken = new Set<string>();
  /** The message that guardrails are checking. It and all later entries stay in the inbox until the verdict. */
  #screening?: { key: string; screened?: Draft; cancelGrace?(): void };

  /** `settle` logs whatever follows from the events so far. */
  constructor(run: Run, settle: () => void) {
    this.#run = run;
    this.#settle = settle;
  }

  get isScreening(): boolean {
    return this.#screening !== undefined;
  }

  async take(): Promise<void> {
    const { services, journal } = this.#run;
    this.stale = false;
    const posts = await journal.delayCommit(services.store.inbox(journal.row));
    for (const [index, { key, body }] of posts.entries()) {
      if (this.#taken.has(key)) continue;
      const interrupted = () =>
        posts.slice(index + 1).some((post) => JSON.parse(post.body).type === "interrupt.received");
      const entry = this.#screened(key, this.#routeSignal(JSON.parse(body)), interrupted);
      if (!entry) return;
      const post = entry.type === "wait.answered" ? await this.#forward(entry) : undefined;
      this.#taken.add(key);
      journal.include({ taken: key, post });
      this.#log(entry);
    }
  }

  /** The entry to log, or undefined while guardrails are checking it. */
  #screened(key: string, entry: Draft, interrupted: () => boolean): Draft | undefined {
    const run = this.#run;
    const isScreening = this.#screening?.key === key;
    if (entry.type !== "message.received" || !(isScreening || hasInputGuardrail(run.agent))) return entry;
    this.#screening ??= { key };
    const screening = this.#screening;
    const end = (screened: Draft) => {
      screening.screened ??= screened;
      screening.cancelGrace?.();
      this.stale = true;
      run.notify();
    };
    if (screening.screened) this.#screening = undefined;
    else if (interrupted()) {
      const late = blockedMessage(entry, "It was interrupted before the guardrails had checked it. Send it again.");
      screening.cancelGrace ??= run.services.clock.after(GRACE_MS, () => end(late));
    }
    // A guardrail waits for the commit, as every effect does. The driver handles a failed commit.
    if (!isScreening && !run.draining)
      run.journal
        .synced()
        .then(() => screenMessage(run, entry))
        .then(end, () => {});
    return screening.screened;
  }

  #log(entry: Draft): void {
    const run = this.#run;
    // An interrupt applies to the turn that earlier messages began, so that turn must be logged first.
    if (entry.type === "interrupt.received") this.#settle();
    // A rewind, or a turn with no message, only applies to an idle session.
    if (entry.type === "context.replaced" || entry.type === "turn.started") {
      this.#settle();
      if (run.state.turn) return;
    }
    if (entry.type === "wait.answered" && entry.data.scope === "session" && entry.data.answer === "approve") {
      const { rules = [] } = openWaits(run.state).find(({ id }) => id === entry.data.wait) ?? {};
      const value = [...new Set([...(recall<string[]>(run.state, GRANTS) ?? []), ...rules])];
      run.record(draft("record", { namespace: GRANTS, value, local: "session" }));
    }
    if (entry.type === "wait.answered" && entry.data.answer === "approve" && entry.content) {
      const call = Object.values(run.state.calls).find(({ wait }) => wait?.id === entry.data.wait);
      if (call) run.record(draft("call.reviewed", { call: call.id, edited: true }, entry.content));
    }
    // Taint only grows, so a sender's is merged with the session's.
    if (entry.type === "record" && entry.data.namespace === TAINT) run.ctx.addTaint(Object(entry.data.value));
    else run.record(entry);
  }

  /** Turns a signal that only a child waits for into an answer to that child's wait. */
  #routeSignal(entry: Draft): Draft {
    if (entry.type !== "signal.received") return entry;
    const waits = openWaits(this.#run.state).filter(({ kind, name }) => kind === "signal" && name === entry.data.name);
    const [wait] = waits;
    if (!wait || waits.some(({ id }) => !id.includes("."))) return entry;
    return draft("wait.answered", { wait: wait.id, answer: "done" }, entry.content);
  }

  async #forward({ data, content }: Draft<"wait.answered">): Promise<Post | undefined> {
    const [id, ...inner] = data.wait.split(".");
    const call = Object.values(this.#run.state.calls).find(({ wait }) => wait?.id === id);
    if (!call || !inner.length) return undefined;
    const wait = inner.join(".");
    return postOf(await childOf(this.#run, call), draft("wait.answered", { ...data, wait }, content), answerKey(wait));
  }
}
