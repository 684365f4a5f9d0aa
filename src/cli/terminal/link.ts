import type { Delta, Event } from "../../core/events.ts";
import type { Status } from "../../core/result.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { Session, Words } from "../../runtime/session.ts";
import { problemOf } from "../exit.ts";
import type { Screen } from "./screen.ts";
import { Transcript, titleOf } from "./transcript.ts";
import { fault, note } from "./view/blocks.ts";

/** How much of a log is shown on opening, so that a long session opens as fast as a short one. */
const RECENT_EVENTS = 300;
/** A process that dies writes no event, and nor does a timer that falls due. */
const POLL_MS = 1000;
/** The events after which the status may differ. */
const TELLING = /^(model\.replied|wait\.|turn\.|run\.failed|child\.reported|context\.replaced|call\.cancelled)/;

/** The interface's hold on one session. It follows the log whoever writes it, and drives it when nobody else does. */
export class Link {
  /** Replaced when the session's agent is, as by a change of model. */
  session: Session;
  /** Absent until the session is first sent something. */
  status?: Status;
  planning = false;
  readonly transcript: Transcript;
  readonly #runtime: Runtime;
  readonly #screen: Screen;
  readonly #onStatus: () => void;
  readonly #closed = new AbortController();
  readonly #subagents = new Map<string, AbortController>();
  #following?: Promise<void>;
  #seq = 0;
  #drives = 0;
  #refreshes = 0;

  constructor(runtime: Runtime, session: Session, screen: Screen, onStatus: () => void) {
    this.session = session;
    this.#runtime = runtime;
    this.#screen = screen;
    this.#onStatus = onStatus;
    this.transcript = new Transcript((block) => screen.print(block));
  }

  /** This process is running the session. */
  get driving(): boolean {
    return this.#drives > 0;
  }

  /** Some process is. */
  get running(): boolean {
    return this.driving || this.status?.state === "running";
  }

  /** Shows the end of the log, and follows it from there. It does nothing while the session does not exist. */
  async open(): Promise<void> {
    if (!this.#following) {
      const head = await headOf(this.#runtime, this.session);
      if (head) this.#following ??= this.#follow(head);
    }
    await this.#following;
  }

  close(): void {
    this.#closed.abort();
  }

  /** The message is on disk before anything runs, and reaches the session whichever process has it. */
  async send(words: Words, { queue = false } = {}): Promise<void> {
    await this.session.send(words, { queue });
    this.carryOn();
  }

  async interrupt(): Promise<void> {
    await this.session.interrupt();
    this.carryOn();
  }

  async plan(on: boolean): Promise<void> {
    await this.session.remember("plan", on);
    this.planning = on;
    if (this.status?.state !== "suspended") this.carryOn();
  }

  /** Runs what is left, unless another process does. */
  carryOn(): void {
    this.drive((session) => session.resume()).catch((error) => {
      if (problemOf(error).code !== "session-busy") this.#report(error);
    });
  }

  /** Counts the session as running for as long as `work` takes. */
  async drive<T>(work: (session: Session) => Promise<T>): Promise<T> {
    this.#drives++;
    try {
      await this.session.create();
      await this.open();
      this.#onStatus();
      const result = await work(this.session);
      // A fault of the store is the one outcome that the log cannot tell of.
      const { code = "", message = "" } = Object(result).error ?? {};
      if (/^(store-|fenced$)/.test(code)) this.#screen.print(fault(message));
      return result;
    } finally {
      await this.refresh();
      this.#drives--;
      this.#onStatus();
    }
  }

  async refresh(): Promise<void> {
    if (!this.#following || this.#closed.signal.aborted) return;
    const turn = ++this.#refreshes;
    try {
      const status = await this.session.status();
      if (turn !== this.#refreshes) return;
      this.status = status;
      this.#onStatus();
    } catch (error) {
      this.status = undefined;
      this.#report(error);
    }
  }

  async #follow(head: number): Promise<void> {
    const { signal } = this.#closed;
    const { name } = this.session;
    this.#seq = Math.max(0, head - RECENT_EVENTS);
    if (this.#seq > 0) this.#screen.print(note(`Earlier events are not shown. To read them, run: perdure log ${name}`));
    for await (const event of this.session.events({ after: this.#seq })) this.#take(event);
    this.planning = (await this.session.recall("plan")) === true;

    // What this process runs is heard directly, which keeps each delta in its place between the events.
    const unlisten = this.#runtime.listen((event, from) => from.name === name && this.#hear(event));
    const poll = setInterval(() => this.#poll(), POLL_MS);
    signal.addEventListener("abort", () => {
      unlisten();
      clearInterval(poll);
    });
    const others = async () => {
      for await (const event of this.session.events({ after: this.#seq, follow: true, deltas: true, signal })) {
        if (event.type !== "delta" || !this.driving) this.#hear(event);
      }
    };
    others().catch((error) => this.#report(error));
    this.#watchSubagents();
    this.status = await this.session.status();
  }

  #take(event: Event): void {
    this.#seq = event.seq;
    this.transcript.show(event);
    if (event.type === "record" && event.data.namespace === "plan") this.planning = event.data.value === true;
  }

  #hear(event: Event | Delta): void {
    if (event.type === "delta") this.transcript.show(event);
    else if (event.seq === this.#seq + 1) {
      this.#take(event);
      this.#watchSubagents();
      if (TELLING.test(event.type) || (event.type === "epoch.opened" && !this.driving)) void this.refresh();
    }
    this.#screen.draw();
  }

  #poll(): void {
    if (this.driving || !this.status) return;
    if (this.status.state === "running") return void this.refresh();
    if (this.status.waiting.some(({ until = Number.POSITIVE_INFINITY }) => until <= Date.now())) this.carryOn();
  }

  #watchSubagents(): void {
    const working = new Map(this.transcript.subagents);
    for (const [name, watch] of this.#subagents) {
      if (working.has(name)) continue;
      watch.abort();
      this.#subagents.delete(name);
    }
    for (const [name, calls] of working) {
      if (this.#subagents.has(name)) continue;
      const watch = new AbortController();
      this.#subagents.set(name, watch);
      this.#listCalls(name, calls, AbortSignal.any([watch.signal, this.#closed.signal])).catch((error) => {
        // Its session is made a moment after the event that names it, so the next event tries again.
        if (problemOf(error).code === "no-session") this.#subagents.delete(name);
      });
    }
  }

  async #listCalls(name: string, calls: string[], signal: AbortSignal): Promise<void> {
    for await (const event of this.#runtime.attach(name).events({ follow: true, signal })) {
      if (event.type !== "call.requested" || event.data.kind !== "tool") continue;
      calls.push(titleOf(event));
      this.#screen.draw();
    }
  }

  #report(error: unknown): void {
    if (!this.#closed.signal.aborted) this.#screen.print(fault(problemOf(error).message));
  }
}

/** The `seq` of a log's last event, by bisection, or 0 if there is no such session. */
async function headOf({ store }: Runtime, { tenant, name }: Session): Promise<number> {
  const row = await store.find(tenant, { name });
  let head = 0;
  for (let stride = 2 ** 26; row && stride >= 1; stride /= 2) {
    if ((await store.read(row, head + stride - 1, 1)).length > 0) head += stride;
  }
  return head;
}
