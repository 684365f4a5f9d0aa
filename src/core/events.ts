import type { Part } from "./content.ts";
import type { Problem } from "./errors.ts";
import type { Limits } from "./limits.ts";
import type { Usage } from "./usage.ts";

/** The version of the log's format. A log of a newer one is refused. */
export const FORMAT = 2;

/** What a call's lost outcome means. `check` stands for a function that looks at the world. */
export type Recovery = "ask" | "retry" | "check" | "report" | "replay";

/** `tool` is asked for by a model, a person or a workflow. The others are nested calls. */
export type CallKind = "tool" | "step" | "undo" | "wait" | "spawn";

/** A `denied` or `cancelled` call had no effect. An `unknown` one may have had. */
export type CallStatus = "ok" | "error" | "denied" | "cancelled" | "unknown";

export type WaitKind = "approval" | "unknown-outcome" | "signal" | "timer" | "child" | "question" | "task";

export type Answer = "approve" | "deny" | "done" | "retry" | "failed";

export type TurnStatus = "completed" | "failed" | "limit" | "interrupted";

/** What guardrails said of a message or an answer before it was logged. Its content is what they left of it. */
export interface LoggedVerdict {
  blocked?: string;
  notes?: string[];
}

/** Of a call that carries on a failed one: that call, and the one whose idempotency key it keeps. */
export interface Resumption {
  resumes?: string;
  origin?: string;
}

/** Of a call that threw. */
interface Causes {
  /** The nested calls whose errors a workflow threw. */
  causes?: string[];
  /** The frames of the error's stack, for the operator. */
  stack?: string;
}

/** Where a message or an order came from. */
interface Sender {
  id?: string;
  by?: string;
  /** The sender's span, as a W3C `traceparent`. */
  trace?: string;
  /** Is the same for all firings of one setting of a schedule. */
  schedule?: string;
}

/** Something that a session waits for. */
export interface Waiting {
  /** What `approve`, `deny`, `resolve` and `answer` take. */
  id: string;
  kind: WaitKind;
  tool?: string;
  input?: unknown;
  /** Why a person is asked. */
  reason?: string;
  /** What the call would do, or what is known of a lost one. */
  preview?: string;
  /** The rules that an approval for the session would grant. Absent when it can only be for once. */
  rules?: string[];
  /** The signal, the remote task or the child session. */
  name?: string;
  /** The session of the subagent whose wait it is. */
  child?: string;
  /** When the wait ends by itself, in milliseconds since 1970. */
  until?: number;
  /** With `user`, an end user may answer it. Otherwise it is for staff. */
  approver?: "user" | "staff";
}

/** A change to every request that the model's server forces. `parts` are digests of what it leaves out. */
export interface Workaround {
  name: string;
  value?: string | number;
  parts?: string[];
}

/** What the model was given, beside its instructions and tools. */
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
 * Every kind of event, with the data that `fold` reads. Where an event also has content, its comment says what.
 * A number called `from`, `message`, `order` or `answer` is the `seq` of an earlier event, whose content is meant.
 */
export interface EventData {
  /** `key` is random, and the root of every idempotency key. A child names its parent, and the limits it was given. */
  "session.created": { format: number; key: string; parent?: { session: string; call: string; limits: Limits } };
  /** With `continues`, the turn that was open goes on in the fork. */
  "session.forked": { key: string; session: string; continues?: true };
  /** What stands before this came from a file, so its approvals and local records no longer count. */
  "session.imported": Record<string, never>;
  /** Since the last event, the wall clock has moved `by` this many milliseconds more than time has passed. */
  "clock.jumped": { by: number };
  /** A process took the session. With `overlapping`, the last owner may still be running. */
  "epoch.opened": { overlapping?: true };
  /** Content, only when that changed too: the `Setup`, as JSON. `broke` says why the prompt's prefix did not hold. */
  "config.changed": Config & { broke?: "model" | "setup" };

  /** Content: a user's words. They join the turn at its next step, or with `queue`, wait for its end. With `context`, one of its parts is that. */
  "message.received": Sender & { queue?: true; context?: true; verdict?: LoggedVerdict };
  /** A verdict takes effect. Content: why the message was blocked, or how one that was logged unjudged is rewritten. */
  "message.screened": { message: number; blocked?: true };
  /** Content: the runtime's words to the model. A `correction` sends the model's answer back to it. */
  "note.added": { topic?: string; correction?: true };
  /** Content: the input of a call that is a turn of its own, with no model. A `quiet` one stays out of the prompt. */
  "order.received": Resumption & Sender & { tool: string; quiet?: true; context?: true };
  /** Content: the signal's value. */
  "signal.received": { name: string; sent: number };
  "interrupt.received": { by?: string; limit?: Problem };
  "compaction.requested": Record<string, never>;

  /** `by` asked for the turn, where no message did. `trace` is that of the message or order that began it. */
  "turn.started": { order?: number; by?: string; trace?: string };
  /**
   * Content: the answer as a guardrail rewrote it, and its structured output. Where the output limit split the answer,
   * `earlier` lists the replies that hold its beginning.
   */
  "turn.ended": { status: TurnStatus; answer?: number; earlier?: number[]; error?: Problem };
  /** A fault of the runtime's own. The work stays open for the next epoch. */
  "run.failed": Problem & { retryable?: true };

  /** `admits` lists the messages and notes that enter the prompt. Content: words for this request alone. */
  "model.requested": {
    purpose: "step" | "compaction";
    admits?: number[];
    allowed?: string[];
    /** Under a budget: the output limit that it was sent with, and what it counts as if its process dies. */
    maxOutputTokens?: number;
    estimate?: Usage;
  };
  /** Content: the reply, less its calls, which follow as events of their own. `size` is the prompt's, in bytes. */
  "model.replied": {
    usage: Usage;
    size?: number;
    calls?: number;
    cut?: true;
    paused?: true;
    /** The content is the text that had been shown when an interrupt ended the reply. Its usage is not known. */
    interrupted?: true;
    /** The model or its provider's filter refused, or under a budget no whole reply came. Only the usage counts: nothing of it enters the prompt. */
    refused?: true;
    verdict?: LoggedVerdict;
  };
  /** The server found a prompt of `size` bytes too long, and may have named its `window` in tokens. */
  "model.overflowed": { size: number; window?: number };
  /** Content, when compacted: what stands in for the past. */
  "context.replaced": Replacement;

  /** Content: the input, or the raw text where that was not JSON. The call's id is `c` and this event's `seq`. */
  "call.requested": Resumption & {
    kind: CallKind;
    name: string;
    /** Of the input. */
    hash: string;
    parent?: string;
    /** The item of a map that made it, such as `0.7` for the eighth of the first map, or `0.7/1.2` in a map within. */
    scope?: string;
    /** Its counterpart in the failed run that its parent resumes. */
    repeats?: string;
    /** The model's own id for the call. */
    wireId?: string;
    order?: number;
    /** The call whose outcome asked for this one. It goes before the step's other calls, and stays out of the prompt. */
    follows?: string;
    /** The user on whose behalf it runs. */
    by?: string;
    readOnly?: true;
    /** Calls that name the same thing take turns, in the order that they were requested. */
    exclusive?: string;
    /** A compensation, which cancellation does not reach. */
    shielded?: true;
    /** The model's output limit cut it short. */
    cut?: true;
  };
  /** Guardrails have passed the call. Content: its input, if they rewrote it. With `edited`, an approver did, and they have yet to. */
  "call.reviewed": { call: string; edited?: true };
  /** An attempt begins, or with `checking`, a look at the world for what a lost one did. */
  "call.started": { call: string; recovery: Recovery; deadline?: number; checking?: true };
  /** The attempt ended with no word on its effect. A `lingering` one ignored its signal. Content: what is known. */
  "call.lost": { call: string; cause: "timeout" | "cancelled" | "shutdown" | "fault"; lingering?: true };
  /** A check found that the lost attempt did nothing. */
  "call.reset": { call: string };
  "call.parked": { call: string };
  "call.cancelled": { call: string };
  /** The model goes on beside the call, whose result reaches it later as a note. Content: what it is told for now. */
  "call.detached": { call: string };
  /** The call ended, and its result waits beside the log for the guardrails. In format 1 it is the content. */
  "call.returned": Causes & { call: string; status: CallStatus };
  /** Content: the result, of which the model is shown at most `cap` characters. `hash` is of the result. `detached` is the name of a call that was. */
  "call.finished": Causes & {
    call: string;
    status: CallStatus;
    hash?: string;
    from?: number;
    cap?: number;
    detached?: string;
  };

  /** Content: the preview, and for an approval its tool's schema. The wait's id is `w` and this event's `seq`. An approval `binds` one form of the tool. */
  "wait.opened": Pick<Waiting, "kind" | "reason" | "rules" | "name" | "until" | "approver"> & {
    call: string;
    binds?: string;
    /** The call starts again when the wait ends. This many of its attempts have failed. */
    failures?: number;
    /** The wait is short, so a process stays for it. */
    busy?: true;
    /** What a child may spend, and its parent therefore may not. */
    reserved?: Pick<Limits, "tokens" | "cost">;
  };
  /** Content: the reason for a denial, an approver's input, an outcome's output, or the answer to a question. It may use up a kept `signal`. */
  "wait.answered": { wait: string; answer: Answer; by?: string; scope?: "session"; signal?: number; expired?: true };
  /** A child came to rest, knowing its parent's log up to `seen`. Content: what it waits for, in full. */
  "child.reported": { call: string; seen: number; usage: Usage; waiting: Waiting[]; wakeAt?: number };

  /** A feature's own state, where the last value wins. No `local` one follows an import, and only `store` ones a fork. */
  record: { namespace: string; value: unknown; local?: "session" | "store" };
}

export type Replacement =
  /**
   * Results before `strip` shrink to a stub. Before `drop`, so do the model's words and its calls' inputs.
   * Each text of the entries that begin at the events in `capped` is cut to `cap` characters.
   * A `preparatory` clearing only makes room for the request for a summary.
   */
  | { cause: "cleared"; strip: number; drop: number; cap?: number; capped?: number[]; preparatory?: true }
  /** The content replaces all before `keep`. The prompt needs no event older than `from`. */
  | { cause: "compacted"; keep: number; from: number }
  /** The conversation is again what it was just after event `to`. */
  /** `tokens` is the size of the conversation as it was then, if known. */
  | { cause: "rewound"; to: number; tokens?: number };

export type EventType = keyof EventData;

/** An event that has no place in a log yet. */
export type Draft<T extends EventType = EventType> = { [K in T]: { type: K; data: EventData[K]; content?: Part[] } }[T];

export type Event<T extends EventType = EventType> = Draft<T> & { seq: number; time: number };

/** Output as it is made. Listeners get it, and the log does not. `reset` voids the reply streamed so far. */
export type Delta =
  | { type: "delta"; kind: "text" | "reasoning"; text: string }
  | { type: "delta"; kind: "output"; call: string; text: string }
  /** More of the JSON for a call to `tool`. `index` counts the reply's calls, from 0. */
  | { type: "delta"; kind: "input"; index: number; tool: string; text: string }
  /** An event of a subagent at any depth, for a follower of the session above it. */
  | { type: "delta"; kind: "child"; session: string; event: Event; text: string }
  | { type: "delta"; kind: "reset"; text: string }
  /** With `until`, in milliseconds since 1970, the model is asked again at that time. */
  | { type: "delta"; kind: "notice"; text: string; until?: number };

export function draft<T extends EventType>(type: T, data: EventData[T], content?: Part[]): Draft {
  return (content ? { type, data, content } : { type, data }) as Draft;
}

export const callId = (seq: number) => `c${seq}`;
export const waitId = (seq: number) => `w${seq}`;
/** The event that a call's or a wait's id was made from. */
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
