import type { Part } from "./content.ts";
import type { Problem } from "./errors.ts";
import type { Limits } from "./limits.ts";
import type { Usage } from "./usage.ts";

/** The version of the log's format. A log of a newer one is refused. */
export const FORMAT = 2;

/** What to do when a call's outcome is lost. `check` means that the tool has a function which finds out. */
export type Recovery = "ask" | "retry" | "check" | "report" | "replay";

/** A `tool` call comes from a model, a person or a workflow. The other kinds are a workflow's nested calls. */
export type CallKind = "tool" | "step" | "undo" | "wait" | "spawn";

/** A `denied` or `cancelled` call had no effect. An `unknown` one may have had. */
export type CallStatus = "ok" | "error" | "denied" | "cancelled" | "unknown";

export type WaitKind = "approval" | "unknown-outcome" | "signal" | "timer" | "child" | "question" | "task";

export type Answer = "approve" | "deny" | "done" | "retry" | "failed";

export type TurnStatus = "completed" | "failed" | "limit" | "interrupted";

/** The guardrails' verdict on a message or an answer. The event's content is the version after any rewrite. */
export interface LoggedVerdict {
  blocked?: string;
  notes?: string[];
}

/**
 * Set on a retry of a failed call: `resumes` is the failed call, and `origin` the one whose idempotency key is reused.
 */
export interface RetryOrigin {
  resumes?: string;
  origin?: string;
}

/** Set when a call threw. */
interface ErrorDetails {
  /** The nested calls whose errors the workflow rethrew. */
  causes?: string[];
  /** The error's stack frames, for the operator. */
  stack?: string;
}

/** Who sent a message or an order. */
interface Sender {
  id?: string;
  by?: string;
  /** The sender's span, as a W3C `traceparent`. */
  trace?: string;
  /** Identifies the schedule that fired. It changes when the schedule is edited. */
  schedule?: string;
}

/** Something that a session waits for. */
export interface Waiting {
  /** The id to pass to `approve`, `deny`, `resolve` or `answer`. */
  id: string;
  kind: WaitKind;
  tool?: string;
  input?: unknown;
  /** Why a person is asked. */
  reason?: string;
  /** What the call would do, or what is known of a lost one. */
  preview?: string;
  /** The rules that approving for the session would grant. Absent if the call can only be approved once. */
  rules?: string[];
  /** The signal, the remote task or the child session. */
  name?: string;
  /** The subagent's session, if the wait is a subagent's. */
  child?: string;
  /** When the wait expires, in milliseconds since 1970. */
  until?: number;
  /** With `user`, an end user may answer it. Otherwise it is for staff. */
  approver?: "user" | "staff";
}

/**
 * A change to every request, needed because the model's server rejects something. `parts` are hashes of omitted parts.
 */
export interface Workaround {
  name: string;
  value?: string | number;
  parts?: string[];
}

/** The session's configuration, apart from its instructions and tools. */
export interface Config {
  agent: string;
  version?: string;
  model: string;
  /** The origin of the model's server. */
  server?: string;
  projection: number;
  workarounds?: Workaround[];
  limits: Limits;
  policy?: unknown;
}

/**
 * Every event type, with the data that `fold` reads. If an event also has content, its comment describes it. Fields
 * named `from`, `message`, `order` or `answer` hold the `seq` of an earlier event, and refer to its content.
 */
export interface EventData {
  /**
   * `key` is random, and prefixes every idempotency key. A child session records its parent and its inherited limits.
   */
  "session.created": { format: number; key: string; parent?: { session: string; call: string; limits: Limits } };
  /** With `continues`, the open turn continues in the fork. */
  "session.forked": { key: string; session: string; continues?: true };
  /** Earlier events came from a file, so their approvals and local records are no longer trusted. */
  "session.imported": Record<string, never>;
  /** The wall clock jumped `by` this many milliseconds since the last event. */
  "clock.jumped": { by: number };
  /** A process took ownership of the session. With `overlapping`, the previous owner may still be running. */
  "epoch.opened": { overlapping?: true };
  /** Content: the `Setup` as JSON, if it changed too. `broke` says what invalidated the cached prompt prefix. */
  "config.changed": Config & { broke?: "model" | "setup" };

  /**
   * Content: a user's message. It joins the turn at the next step, or with `queue`, waits for the turn's end. `context`
   * means that one part is the app context.
   */
  "message.received": Sender & { queue?: true; context?: true; verdict?: LoggedVerdict };
  /**
   * A guardrail verdict is applied. Content: why the message was blocked, or the rewrite of one that was logged
   * unchecked.
   */
  "message.screened": { message: number; blocked?: true };
  /** Content: a note from the runtime to the model. A `correction` rejects the model's answer and asks for another. */
  "note.added": { topic?: string; correction?: true };
  /**
   * An order is a direct tool call that runs as its own turn, with no model. Content: its input. `quiet` keeps it out
   * of the prompt.
   */
  "order.received": RetryOrigin & Sender & { tool: string; quiet?: true; context?: true };
  /** Content: the signal's value. */
  "signal.received": { name: string; sent: number };
  "interrupt.received": { by?: string; limit?: Problem };
  "compaction.requested": Record<string, never>;

  /** `by` is who started the turn, if no message did. `trace` comes from the message or order that started it. */
  "turn.started": { order?: number; by?: string; trace?: string };
  /**
   * Content: the answer if a guardrail rewrote it, and its structured output. If the output limit split the answer,
   * `earlier` lists the replies that hold its beginning.
   */
  "turn.ended": { status: TurnStatus; answer?: number; earlier?: number[]; error?: Problem };
  /** The runtime failed, as opposed to a tool. The work stays open for the next epoch. */
  "run.failed": Problem & { retryable?: true };

  /** `admits` lists the messages and notes that enter the prompt. Content: text for this request only. */
  "model.requested": {
    purpose: "step" | "compaction";
    admits?: number[];
    allowed?: string[];
    /** Under a budget: the output limit that was sent, and the usage to charge if the process dies. */
    maxOutputTokens?: number;
    estimate?: Usage;
  };
  /**
   * Content: the reply without its tool calls, which follow as separate events. `size` is the prompt's size in bytes.
   */
  "model.replied": {
    usage: Usage;
    size?: number;
    calls?: number;
    cut?: true;
    paused?: true;
    /** An interrupt ended the reply. The content is the text shown so far, and the usage is unknown. */
    interrupted?: true;
    /**
     * The model or a content filter refused, or a budgeted request gave no complete reply. Only the usage counts, and
     * nothing enters the prompt.
     */
    refused?: true;
    verdict?: LoggedVerdict;
  };
  /**
   * The server rejected a prompt of `size` bytes as too long. `window` is its context window in tokens, if it gave one.
   */
  "model.overflowed": { size: number; window?: number };
  /** Content: the summary, for a compaction. */
  "context.replaced": Replacement;

  /** Content: the input, or the raw text where that was not JSON. The call's id is `c` and this event's `seq`. */
  "call.requested": RetryOrigin & {
    kind: CallKind;
    name: string;
    /** The hash of the input. */
    hash: string;
    parent?: string;
    /**
     * The map item that made the call: `0.7` is the eighth item of the first map, and `0.7/1.2` an item of a nested
     * map.
     */
    scope?: string;
    /** The matching call in the failed run that its parent retries. */
    repeats?: string;
    /** The model's own id for the call. */
    wireId?: string;
    order?: number;
    /** The call that requested this follow-up. It runs before the step's other calls, and stays out of the prompt. */
    follows?: string;
    /** The user on whose behalf it runs. */
    by?: string;
    readOnly?: true;
    /** Calls with the same value run one at a time, in request order. */
    exclusive?: string;
    /** It is not cancelled with its turn or parent. Set on compensations. */
    shielded?: true;
    /** The model's output limit truncated its arguments. */
    cut?: true;
  };
  /**
   * The call passed the guardrails. Content: its input, if they rewrote it. With `edited`, an approver changed the
   * input, and the guardrails have yet to run.
   */
  "call.reviewed": { call: string; edited?: true };
  /** An attempt starts. With `checking`, the recovery function starts instead, to find out what a lost attempt did. */
  "call.started": { call: string; recovery: Recovery; deadline?: number; checking?: true };
  /**
   * The attempt ended with an unknown outcome. `lingering` means that it ignored its abort signal. Content: any partial
   * result.
   */
  "call.lost": { call: string; cause: "timeout" | "cancelled" | "shutdown" | "fault"; lingering?: true };
  /** A check found that the lost attempt did nothing. */
  "call.reset": { call: string };
  "call.parked": { call: string };
  "call.cancelled": { call: string };
  /**
   * The call moves to the background, and its result reaches the model later as a note. Content: the interim result.
   */
  "call.detached": { call: string };
  /**
   * The call ended, and its result is stored outside the log until guardrails check it. In format 1 it is the content.
   */
  "call.returned": ErrorDetails & { call: string; status: CallStatus };
  /**
   * Content: the result, of which the model sees at most `cap` characters. `hash` is the result's. `detached` is the
   * tool's name, for a background call.
   */
  "call.finished": ErrorDetails & {
    call: string;
    status: CallStatus;
    hash?: string;
    from?: number;
    cap?: number;
    detached?: string;
  };

  /**
   * Content: the preview, and for an approval the tool's schema. The wait's id is `w` plus this event's `seq`. `binds`
   * hashes the tool definition and input that an approval covers.
   */
  "wait.opened": Pick<Waiting, "kind" | "reason" | "rules" | "name" | "until" | "approver"> & {
    call: string;
    binds?: string;
    /** The number of failed attempts so far. If set, the call is retried when the wait ends. */
    failures?: number;
    /** The wait is short, so the process keeps the session meanwhile. */
    busy?: true;
    /** The part of the parent's budget that is set aside for a child. */
    reserved?: Pick<Limits, "tokens" | "cost">;
  };
  /**
   * Content: a denial's reason, an edited input, a resolved outcome's output, or a question's answer. `signal` is the
   * buffered signal that it consumes.
   */
  "wait.answered": { wait: string; answer: Answer; by?: string; scope?: "session"; signal?: number; expired?: true };
  /**
   * A child became idle or waiting, having seen its parent's log up to `seen`. Content: its waits, with inputs and
   * previews.
   */
  "child.reported": { call: string; seen: number; usage: Usage; waiting: Waiting[]; wakeAt?: number };

  /**
   * Key-value state for features, where the last value wins. An import drops `local` records, and a fork drops
   * `session` ones.
   */
  record: { namespace: string; value: unknown; local?: "session" | "store" };
}

export type Replacement =
  /**
   * Results before `strip` become stubs. Before `drop`, so do the model's text and its calls' inputs. In the entries
   * that start at the events in `capped`, each text is cut to `cap` characters. A `preparatory` clearing only makes
   * room for the summary request.
   */
  | { cause: "cleared"; strip: number; drop: number; cap?: number; capped?: number[]; preparatory?: true }
  /** The content replaces everything before `keep`. The prompt needs no event older than `from`. */
  | { cause: "compacted"; keep: number; from: number }
  /** Restores the conversation to just after event `to`. */
  /** `tokens` is the conversation's size at that point, if known. */
  | { cause: "rewound"; to: number; tokens?: number };

export type EventType = keyof EventData;

/** An event that has not been appended yet. */
export type Draft<T extends EventType = EventType> = { [K in T]: { type: K; data: EventData[K]; content?: Part[] } }[T];

export type Event<T extends EventType = EventType> = Draft<T> & { seq: number; time: number };

/** Streamed output, which goes to listeners and is not logged. `reset` discards the reply streamed so far. */
export type Delta =
  | { type: "delta"; kind: "text" | "reasoning"; text: string }
  | { type: "delta"; kind: "output"; call: string; text: string }
  /** More of the JSON for a call to `tool`. `index` counts the reply's calls, from 0. */
  | { type: "delta"; kind: "input"; index: number; tool: string; text: string }
  /** An event of a subagent at any depth, sent to followers of its ancestor. */
  | { type: "delta"; kind: "child"; session: string; event: Event; text: string }
  | { type: "delta"; kind: "reset"; text: string }
  /** `until` is when the model request is retried, in milliseconds since 1970. */
  | { type: "delta"; kind: "notice"; text: string; until?: number };

export function draft<T extends EventType>(type: T, data: EventData[T], content?: Part[]): Draft {
  return (content ? { type, data, content } : { type, data }) as Draft;
}

export const callId = (seq: number) => `c${seq}`;
export const waitId = (seq: number) => `w${seq}`;
/** The `seq` of the event that created a call or a wait. */
export const seqOf = (id: string) => Number(id.slice(1));

const TYPES: Record<EventType, true> = {
  "session.created": true,
  "session.forked": true,
  "session.imported": true,
  "clock.jumped": true,
  "epoch.opened": true,
  "config.changed": true,
  "message.received": true,
  "message.screened": true,
  "note.added": true,
  "order.received": true,
  "signal.received": true,
  "interrupt.received": true,
  "compaction.requested": true,
  "turn.started": true,
  "turn.ended": true,
  "run.failed": true,
  "model.requested": true,
  "model.replied": true,
  "model.overflowed": true,
  "context.replaced": true,
  "call.requested": true,
  "call.reviewed": true,
  "call.started": true,
  "call.lost": true,
  "call.reset": true,
  "call.parked": true,
  "call.cancelled": true,
  "call.detached": true,
  "call.returned": true,
  "call.finished": true,
  "wait.opened": true,
  "wait.answered": true,
  "child.reported": true,
  record: true,
};

export const isEventType = (type: string): type is EventType => Object.hasOwn(TYPES, type);
