import type { Delta, Event } from "../../core/events.ts";
import type { Status } from "../../core/result.ts";
import type { Session, Words } from "../../runtime/session.ts";
import { problemOf } from "../exit.ts";
import type { Screen } from "./screen.ts";
import { fault, note } from "./view/blocks.ts";
import { Conversation } from "./view/conversation.ts";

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
  readonly conversation: Conversation;
  readonly #screen: Screen;
  readonly #onStatus: () => void;
  readonly #closed = new AbortController();
  #opening: Promise<void> = Promise.resolve();
  #seq = 0;
  #drives = 0;
  #refreshes = 0;

  constructor(session: Session, screen: Screen, onStatus: () => void) {
    this.session = session;
    this.#screen = screen;
    this.#onStatus = onStatus;
    this.conversation = new Conversation((block) => screen.print(block));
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
  open(): Promise<void> {
    const open = () => (this.#seq ? undefined : this.#follow());
    this.#opening = this.#opening.then(open, open);
    return this.#opening;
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
    if (!this.#seq || this.#closed.signal.aborted) return;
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

  async #follow(): Promise<void> {
    const { signal } = this.#closed;
    const earlier = note(`Earlier events are not shown. To read them, run: perdure log ${this.session.name}`);
    try {
      for await (const event of this.session.events({ last: RECENT_EVENTS })) {
        if (!this.#seq && event.seq > 1) this.#screen.print(earlier);
        this.#take(event);
      }
    } catch (error) {
      if (problemOf(error).code === "no-session") return;
      throw error;
    }
    this.planning = (await this.session.recall("plan")) === true;
    const poll = setInterval(() => this.#poll(), POLL_MS);
    signal.addEventListener("abort", () => clearInterval(poll));
    const follow = async () => {
      for await (const event of this.session.events({ after: this.#seq, follow: true, deltas: true, signal })) {
        this.#take(event);
        if (TELLING.test(event.type) || (event.type === "epoch.opened" && !this.driving)) void this.refresh();
        this.#screen.draw();
      }
    };
    follow().catch((error) => this.#report(error));
    this.status = await this.session.status();
  }

  #take(event: Event | Delta): void {
    if (event.type !== "delta") this.#seq = event.seq;
    this.conversation.show(event);
    if (event.type === "record" && event.data.namespace === "plan") this.planning = event.data.value === true;
  }

  #poll(): void {
    if (this.driving || !this.status) return;
    if (this.status.state === "running") return void this.refresh();
    if (this.status.waiting.some(({ until = Number.POSITIVE_INFINITY }) => until <= Date.now())) this.carryOn();
  }

  #report(error: unknown): void {
    if (!this.#closed.signal.aborted) this.#screen.print(fault(problemOf(error).message));
  }
}
