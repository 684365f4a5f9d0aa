import { randomUUID } from "node:crypto";
import { PerdureError } from "../core/errors.ts";
import { type Draft, draft } from "../core/events.ts";
import { openWaits } from "../core/outlook.ts";
import { type Call, recall } from "../core/state.ts";
import type { Post, SessionKey, SessionRow } from "../store/store.ts";
import { GRANTS } from "../tools/permission.ts";
import { type Run, TAINT } from "./run.ts";

/** An inbox entry is the event that it will become. With no key of its own, it is never a duplicate. */
export function postOf({ tenant, id }: SessionKey, entry: Draft, key: string = randomUUID()): Post {
  return { to: { tenant, id }, key, body: JSON.stringify(entry) };
}

/** The first answer to a wait wins, because the inbox takes each key once. */
export const answerKey = (wait: string) => `answer ${wait}`;

export async function childOf({ host, journal }: Run, { wait }: Call): Promise<SessionRow> {
  const row = await host.store.find(journal.row.tenant, { name: wait?.name ?? "" });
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

  /** `settle` logs whatever follows from the events so far. */
  constructor(run: Run, settle: () => void) {
    this.#run = run;
    this.#settle = settle;
  }

  async take(): Promise<void> {
    const { host, journal } = this.#run;
    this.stale = false;
    for (const { key, body } of await journal.holding(host.store.inbox(journal.row))) {
      if (this.#taken.has(key)) continue;
      const entry = this.#addressed(JSON.parse(body));
      const post = entry.type === "wait.answered" ? await this.#forward(entry) : undefined;
      this.#taken.add(key);
      journal.include({ taken: key, post });
      this.#log(entry);
    }
  }

  #log(entry: Draft): void {
    const run = this.#run;
    // An interrupt is for the turn that the messages before it began, and not for that of the messages after it.
    if (entry.type === "interrupt.received") this.#settle();
    if (entry.type === "wait.answered" && entry.data.scope === "session" && entry.data.answer === "approve") {
      const { rules = [] } = openWaits(run.state).find(({ id }) => id === entry.data.wait) ?? {};
      const value = [...new Set([...(recall<string[]>(run.state, GRANTS) ?? []), ...rules])];
      run.record(draft("record", { namespace: GRANTS, value, local: "session" }));
    }
    // Taint never wears off, so what a sender knows of it is added to what the session has.
    if (entry.type === "record" && entry.data.namespace === TAINT) run.ctx.addTaint(Object(entry.data.value));
    else run.record(entry);
  }

  /** A signal that only a child waits for is an answer to that child's wait. */
  #addressed(entry: Draft): Draft {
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
