import { codeOf } from "../../core/errors.ts";
import type { Delta, Event, Waiting } from "../../core/events.ts";
import { openWaits } from "../../core/status.ts";
import { needsPerson } from "../../transcript/asking.ts";
import type { Change, TranscriptTurn } from "../../transcript/items.ts";
import type { SessionApi } from "../../transcript/session-api.ts";
import { Transcript } from "../../transcript/transcript.ts";

/** Something that a person must answer. */
export interface OpenWait {
  wait: Waiting;
  turn: string;
  /** The call that waits. For a subagent's wait, that is the call which spawned it. */
  item: string;
  /** Aborts when the wait is over, whoever ended it. */
  over: AbortSignal;
}

export interface Watcher {
  /** It must not block: only a reader that keeps up gets deltas in their place among the events. */
  change(change: Change): void;
  ask(ask: OpenWait): void;
}

/** One client's view of a session: first its past, and then what happens. It holds nothing that the log does not. */
export class SessionWatch {
  readonly transcript = new Transcript();
  readonly #session: SessionApi;
  readonly #asked = new Map<string, AbortController>();

  constructor(session: SessionApi) {
    this.#session = session;
  }

  /** Reads to the log's end, and gives the turns on the way. */
  async catchUp(onChange?: (change: Change) => void): Promise<TranscriptTurn[]> {
    const turns = new Map<string, TranscriptTurn>();
    for await (const event of this.#session.events({ after: this.transcript.state.seq })) {
      for (const change of this.#take(event)) {
        turns.set(change.turn.id, change.turn);
        onChange?.(change);
      }
    }
    return [...turns.values()];
  }

  /** Follows until the signal aborts. What was open before it began is asked too, so a reconnect loses no request. */
  async follow(watcher: Watcher, signal: AbortSignal): Promise<void> {
    const after = this.transcript.state.seq;
    const events = this.#session.events({ after, follow: true, deltas: true, signal });
    await this.#ask(watcher);
    for await (const event of events) {
      for (const change of this.#take(event)) watcher.change(change);
      if (event.type !== "delta") await this.#ask(watcher);
    }
  }

  *#take(event: Event | Delta): Iterable<Change> {
    for (const change of this.transcript.take(event)) if (change.turn) yield change as Change;
  }

  async #ask(watcher: Watcher): Promise<void> {
    const { state, turn } = this.transcript;
    const open = new Set(openWaits(state).flatMap((wait) => (needsPerson(wait) ? wait.id : [])));
    for (const [id, asked] of this.#asked) {
      if (open.delete(id)) continue;
      this.#asked.delete(id);
      asked.abort();
    }
    if (!open.size) return;
    // The status has the inputs and previews, and leaves out what has an answer in the inbox.
    const { waiting } = await this.#session.status();
    for (const id of open) {
      const asked = new AbortController();
      this.#asked.set(id, asked);
      const wait = waiting.find((one) => one.id === id);
      const call = Object.values(state.calls).find(({ wait }) => wait?.id === id.split(".")[0]);
      const item = (call?.kind === "wait" ? call.parent : call?.id) ?? id;
      // Only an end user's status marks a wait as not theirs.
      if (wait && wait.approver !== "staff") watcher.ask({ wait, turn: turn?.id ?? "", item, over: asked.signal });
    }
  }
}

/** The first answer wins, so a late one is no error. One that leaves its question open did not fit, and that is. */
export async function unlessLate(session: SessionApi, id: string, answering: Promise<unknown>): Promise<void> {
  try {
    await answering;
  } catch (error) {
    if (codeOf(error) !== "invalid-answer") throw error;
    const { waiting } = await session.status();
    if (waiting.some((wait) => wait.id === id && wait.kind === "question")) throw error;
  }
}
