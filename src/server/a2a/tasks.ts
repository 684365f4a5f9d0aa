// A task is a turn, and its context is the session. It is read from the log, so it outlives any process.

import { type Artifact, type Message, type Part, Role, type Task, TaskState } from "@a2a-js/sdk";
import { textOf } from "../../core/content.ts";
import type { Waiting } from "../../core/events.ts";
import { openWaits } from "../../core/status.ts";
import type { Host } from "../../host/host.ts";
import type { HostSession } from "../../host/session.ts";
import { describeWait, needsPerson } from "../../transcript/asking.ts";
import { type Change, changedPath, type TranscriptTurn } from "../../transcript/items.ts";
import type { RouteContext } from "../route.ts";
import { SessionWatch } from "../turns/watch.ts";

const ENDED = {
  completed: TaskState.TASK_STATE_COMPLETED,
  interrupted: TaskState.TASK_STATE_CANCELED,
  failed: TaskState.TASK_STATE_FAILED,
  limit: TaskState.TASK_STATE_FAILED,
};

export const ANSWER = "answer";

export const hasEnded = ({ status }: Task) => Object.values(ENDED).some((state) => state === status?.state);
export const needsInput = ({ status }: Task) => status?.state === TaskState.TASK_STATE_INPUT_REQUIRED;

export const part = (content: Part["content"], filename = ""): Part => ({
  content,
  filename,
  mediaType: "",
  metadata: undefined,
});

export function artifact(name: string, parts: Part[], artifactId = name): Artifact {
  return { artifactId, name, description: "", parts, metadata: undefined, extensions: [] };
}

/** One task, as its log now stands. */
export class TaskView {
  readonly session: HostSession;
  readonly turnId: string;
  readonly #watch: SessionWatch;
  readonly #origin: string;
  /** Absent while its message waits for a turn. */
  #turn?: TranscriptTurn;

  /** A context's tasks, or `only` the one. They share a reading of the log, so just one may go on to `progress`. */
  static async all(host: Host, name: string, origin: string, only?: string) {
    // A message moves from the inbox to the log, so in this order it cannot be missed.
    const session = host.session(name);
    const inbox = await host.runtime.store.inbox(await session.row());
    const watch = new SessionWatch(session);
    const views = new Map<string, TaskView>();
    const viewOf = (id: string | undefined) => {
      if (id === undefined || (only ?? id) !== id) return undefined;
      return views.get(id) ?? views.set(id, new TaskView(session, id, watch, origin)).get(id);
    };
    await watch.catchUp((change) => {
      const view = viewOf(change.turn.id);
      if (view) view.#onChange(change);
    });
    for (const { sentAs } of watch.transcript.queued) viewOf(sentAs);
    for (const { key } of inbox) viewOf(/^message (.+)/s.exec(key)?.[1]);
    return [...views.values()];
  }

  private constructor(session: HostSession, turnId: string, watch: SessionWatch, origin: string) {
    this.session = session;
    this.turnId = turnId;
    this.#watch = watch;
    this.#origin = origin;
  }

  /** Another task of its context has to end first. */
  get isBehind(): boolean {
    return !this.#turn && this.#watch.transcript.state.turn !== undefined;
  }

  /** What the task waits for, including waits that an earlier task left open. */
  async waits(): Promise<Waiting[]> {
    if (this.isBehind || !openWaits(this.#watch.transcript.state).some(needsPerson)) return [];
    return (await this.session.status()).waiting.filter(needsPerson);
  }

  async task(historyLength = Number.POSITIVE_INFINITY): Promise<Task> {
    const turn = this.#turn;
    const messages = (turn?.items ?? []).flatMap((item) => {
      if (item.kind === "reply") return this.#message(item.id, Role.ROLE_AGENT, item.text);
      return item.kind === "message" ? this.#message(item.sentAs ?? item.id, Role.ROLE_USER, textOf(item.parts)) : [];
    });
    const timestamp = new Date(turn?.endedAt ?? this.#watch.transcript.state.time).toISOString();
    return {
      id: `${this.session.name}.${this.turnId}`,
      contextId: this.session.name,
      metadata: undefined,
      status: { timestamp, ...(await this.#status()) },
      artifacts: turn?.status === "completed" ? this.#artifacts(turn) : [],
      history: historyLength > 0 ? messages.slice(-historyLength) : [],
    };
  }

  /** The latest reply, as far as it has come. */
  get draft(): string {
    const reply = this.#turn?.items.findLast((item) => item.kind === "reply");
    return reply?.kind === "reply" ? reply.text : "";
  }

  /** The task now, and after any change, until it ends. Changes that a slow reader has not asked for merge into one. */
  async *progress(requestSignal: RouteContext["requestSignal"], historyLength?: number): AsyncGenerator<Task> {
    const done = new AbortController();
    let notify = () => {};
    let over = false;
    const change = (change: Change) => {
      this.#onChange(change);
      notify();
    };
    const following = this.#watch.follow({ change, ask: () => notify() }, requestSignal(done.signal));
    following
      .catch(() => {})
      .finally(() => {
        over = true;
        notify();
      });
    try {
      while (!over) {
        const notified = new Promise<void>((resolve) => {
          notify = resolve;
        });
        const task = await this.task(historyLength);
        yield task;
        if (hasEnded(task)) return;
        await notified;
      }
      await following;
    } finally {
      done.abort();
    }
  }

  #onChange({ turn }: Change): void {
    // An ended task stays ended, even if its turn is later taken up again.
    if (turn.id === this.turnId && !(this.#turn && isOver(this.#turn))) this.#turn = turn;
  }

  async #status(): Promise<{ state: TaskState; message: Message | undefined }> {
    const turn = this.#turn;
    const errorMessage = turn?.error && this.#message("status", Role.ROLE_AGENT, turn.error.message);
    if (turn && isOver(turn)) return { state: ENDED[turn.status], message: errorMessage };
    const waiting = await this.waits();
    if (!waiting.length) {
      return { state: turn ? TaskState.TASK_STATE_WORKING : TaskState.TASK_STATE_SUBMITTED, message: errorMessage };
    }
    const ids = waiting.map(({ id }) => id).join();
    const message = this.#message(ids, Role.ROLE_AGENT, waiting.map(describeWait).join("\n\n"));
    message.parts.push(part({ $case: "data", value: { waiting } }));
    return { state: TaskState.TASK_STATE_INPUT_REQUIRED, message };
  }

  #artifacts({ answer, output, items }: TranscriptTurn): Artifact[] {
    const whole = part(output === undefined ? { $case: "text", value: answer } : { $case: "data", value: output });
    const paths = items.flatMap((item) => (item.kind === "call" && item.status === "ok" && changedPath(item)) || []);
    const files = [...new Set(paths)].map((path) => {
      const url = `${this.#origin}/v1/sessions/${encodeURIComponent(this.session.name)}/files?${new URLSearchParams({ path })}`;
      return artifact(path, [part({ $case: "url", value: url }, path)], `file:${path}`);
    });
    const sources = items.flatMap((item) => (item.kind === "reply" && item.sources) || []);
    const cited = sources.length ? [artifact("sources", [part({ $case: "data", value: { sources } })])] : [];
    return [artifact(ANSWER, [whole]), ...cited, ...files];
  }

  #message(messageId: string, role: Role, text: string): Message {
    const { name: contextId } = this.session;
    const parts = [part({ $case: "text", value: text })];
    const taskId = `${contextId}.${this.turnId}`;
    return { messageId, contextId, taskId, role, parts, metadata: undefined, extensions: [], referenceTaskIds: [] };
  }
}

/** The scheduler retries after a temporary error, so that does not end a task. */
const isOver = (turn: TranscriptTurn): turn is TranscriptTurn & { status: keyof typeof ENDED } =>
  turn.status !== "running" && !turn.error?.retryable;
