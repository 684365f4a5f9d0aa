import { codeOf, PerdureError } from "../../core/errors.ts";
import type { Delta, Event } from "../../core/events.ts";
import type { Status } from "../../core/result.ts";
import type { SessionClient } from "../../daemon/api.ts";
import { GRANTS } from "../../policy/permission.ts";
import { problemOf } from "../exit.ts";
import { acceptEdits, acceptsEdits } from "./accept-edits.ts";
import type { Screen } from "./screen.ts";
import { errorBlock, note } from "./view/blocks.ts";
import { ConversationView } from "./view/conversation.ts";

/** How much of a log is shown on opening, so that a long session opens as fast as a short one. */
const RECENT_EVENTS = 300;
/** The events after which the status may differ. */
const STATUS_EVENTS =
  /^(epoch\.|model\.replied|wait\.|turn\.|run\.failed|child\.reported|context\.replaced|call\.cancelled)/;

/** Writes to one session's inbox, and follows its log whichever process runs it. */
export class SessionConnection {
  readonly session: SessionClient;
  /** Absent until the session is first sent something. */
  status?: Status;
  planning = false;
  acceptsEdits = false;
  /** The `seq` that ended the last turn, if that turn proposed a plan which is still unanswered. */
  proposal?: number;
  readonly conversation: ConversationView;
  readonly #screen: Screen;
  readonly #onStatus: () => void;
  readonly #create: () => Promise<unknown>;
  readonly #closed = new AbortController();
  #opening: Promise<void> = Promise.resolve();
  #seq = 0;
  #writes = 0;
  #awaitsResult = false;
  #refreshes = 0;

  /** `create` stores the session, when it is first sent something. */
  constructor(session: SessionClient, screen: Screen, onStatus: () => void, create: () => Promise<unknown>) {
    this.#create = create;
    this.session = session;
    this.#screen = screen;
    this.#onStatus = onStatus;
    this.conversation = new ConversationView((block) => screen.print(block));
  }

  get running(): boolean {
    return this.#writes > 0 || this.status?.state === "running";
  }

  /** Unlike `running`, this is false while a session runs only to record a note or a flag. */
  get inTurn(): boolean {
    return this.conversation.since !== undefined;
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

  async send(text: string): Promise<void> {
    await this.write((session) => session.send(text));
  }

  interrupt(): Promise<void> {
    return this.write((session) => session.interrupt());
  }

  async plan(on: boolean): Promise<void> {
    await this.write((session) => session.remember("plan", on));
    this.planning = on;
  }

  async acceptEdits(on: boolean): Promise<void> {
    await this.write((session) => acceptEdits(session, on));
    this.acceptsEdits = on;
  }

  /** Retries a session that stopped at an error. */
  retry(): void {
    this.write((session) => session.wake()).catch((error) => this.#report(error));
  }

  /** Counts the session as running for as long as `work` takes. */
  async write<T>(work: (session: SessionClient) => Promise<T>): Promise<T> {
    this.#writes++;
    try {
      if (!this.#seq) await this.#create();
      // A message would create another session under the old name, which this does not follow.
      else if (!(await this.session.exists())) throw this.#goneError();
      await this.open();
      this.#onStatus();
      return await work(this.session);
    } finally {
      await this.refresh();
      this.#writes--;
      this.#onStatus();
    }
  }

  async refresh(): Promise<void> {
    if (!this.#seq || this.#closed.signal.aborted) return;
    const refresh = ++this.#refreshes;
    try {
      const status = await this.session.status();
      if (refresh !== this.#refreshes) return;
      this.status = status;
      this.#onStatus();
      if (status.state === "running" && !this.#awaitsResult) void this.#awaitResult();
    } catch (error) {
      if (codeOf(error) !== "no-session") this.#report(error);
      // Said once. A write says so itself.
      else if (this.status && !this.#writes) this.#report(this.#goneError());
      this.status = undefined;
    }
  }

  #goneError(): PerdureError {
    const remedy = "To open another session: /resume. To start one: /new";
    return new PerdureError("no-session", `${this.session.name} was renamed or deleted. ${remedy}`);
  }

  async #follow(): Promise<void> {
    const { signal } = this.#closed;
    const earlier = note(`Earlier events are not shown. To read them, run: perdure log ${this.session.name}`);
    try {
      for await (const event of this.session.events({ last: RECENT_EVENTS })) {
        if (!this.#seq && event.seq > 1) this.#screen.print(earlier);
        this.#onEvent(event);
      }
    } catch (error) {
      if (codeOf(error) === "no-session") return;
      throw error;
    }
    this.planning = (await this.session.recall("plan")) === true;
    this.acceptsEdits = acceptsEdits(await this.session.recall(GRANTS));
    const follow = async () => {
      for await (const event of this.session.events({
        after: this.#seq,
        follow: true,
        deltas: true,
        attended: true,
        signal,
      })) {
        this.#onEvent(event);
        if (STATUS_EVENTS.test(event.type)) void this.refresh();
        this.#screen.draw();
      }
    };
    follow().catch((error) => this.#report(error));
    await this.refresh();
  }

  #onEvent(event: Event | Delta): void {
    if (event.type !== "delta") this.#seq = event.seq;
    this.conversation.show(event);
    if (event.type === "turn.ended") this.proposal = this.planning && event.data.answer ? event.seq : undefined;
    if (event.type === "turn.started" || event.type === "context.replaced") this.proposal = undefined;
    if (event.type !== "record") return;
    if (event.data.namespace === GRANTS) this.acceptsEdits = acceptsEdits(event.data.value);
    if (event.data.namespace !== "plan") return;
    this.planning = event.data.value === true;
    this.proposal = undefined;
  }

  /** No event marks a process releasing a session, so wait for the result. Any error shows in the status too. */
  async #awaitResult(): Promise<void> {
    this.#awaitsResult = true;
    await this.session.result({ signal: this.#closed.signal }).catch(() => {});
    this.#awaitsResult = false;
    await this.refresh();
  }

  #report(error: unknown): void {
    if (!this.#closed.signal.aborted) this.#screen.print(errorBlock(problemOf(error).message));
  }
}
