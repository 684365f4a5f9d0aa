import type { Problem } from "./errors.ts";
import type { CallKind, CallStatus, Config, EventData, Recovery, RetryOrigin, Waiting } from "./events.ts";
import type { Spent } from "./limits.ts";
import { NO_USAGE, type Usage } from "./usage.ts";

/** Raise it whenever `State` or `fold` changes, to invalidate stored snapshots. */
export const STATE_VERSION = 5;

/** Everything that `decide` needs. It is plain JSON, and refers to content only by the `seq` of its event. */
export interface State {
  seq: number;
  time: number;
  key: string;
  parent?: EventData["session.created"]["parent"];
  /** The `seq` of the latest `epoch.opened`. */
  epoch: number;
  config?: Config;
  /** The event that holds the instructions and tool definitions. */
  setup?: number;
  firstMessage?: number;
  /** The message or order whose app context is in effect. */
  contextFrom?: number;
  /** Messages, notes and orders that have yet to enter a request or start a turn. */
  pending: Pending[];
  /** Buffered signals, which arrived before anything waited for them. */
  signals: { seq: number; name: string; sent: number }[];
  turn?: Turn;
  /** The model request that has no reply yet. */
  request?: { seq: number; purpose: EventData["model.requested"]["purpose"]; estimate?: Usage };
  /** Calls that have not finished, in the order that they were requested. */
  calls: Record<string, Call>;
  last?: EventData["turn.ended"] & { seq: number };
  /** The usage of the open turn, or else of the last one. */
  turnUsage?: Usage;
  failure?: EventData["run.failed"] & { epoch: number; time: number; count: number };
  steps: number;
  lastTool?: string;
  usage: Usage;
  context: ContextState;
  records: Record<string, Omit<EventData["record"], "namespace">>;
}

export interface Pending extends RetryOrigin {
  seq: number;
  kind: "message" | "note" | "order";
  /** `join` triggers a step, and `queue` a new turn. `held` triggers nothing, and enters the next request. */
  mode: "join" | "queue" | "held";
  by?: string;
  context?: true;
  trace?: string;
  screened?: boolean;
  /** The note is a background call's result. */
  isResult?: true;
  tool?: string;
}

export interface Turn {
  seq: number;
  by?: string;
  /** The order that this turn carries out, with no model. */
  order?: number;
  /** The reply with no tool calls, or the ordered call's result. */
  answer?: number;
  lastReply?: number;
  /** The output limit or a pause cut the last reply's text short, so the next reply continues it. */
  cut?: boolean;
  /** The replies that the last one continues. */
  earlier?: number[];
  stopping?: { status: "interrupted" | "limit"; error?: Problem };
  spent: Spent;
  /** Some of its tokens had no known price. */
  unpriced?: boolean;
  /** Hashes of the latest calls with their results, to detect loops. */
  recent: string[];
}

export interface ContextState {
  /** The prompt needs no event older than this. */
  from: number;
  /** The server's count of the last step's request and reply, or 0 if the context was replaced since. */
  tokens: number;
  /** The last prompt that this model accepted: its tokens as the server counted them, and its size in bytes. */
  counted?: { tokens: number; size: number };
  /** The context window that the server gave in an overflow error, in tokens. */
  window?: number;
  /** The size of the last prompt that overflowed, in bytes. */
  ceiling?: number;
  /** A single overflow may be due to one token-dense text, so `ceiling` is only kept from the second on. */
  refusedBefore?: boolean;
  /** Summary requests that gave no summary, since the last one that did. */
  failedSummaries?: number;
  /** Overflows since the last step's reply. */
  overflows: number;
  /** A person asked for a compaction. */
  compact?: boolean;
}

export type Wait = Omit<EventData["wait.opened"], "call"> & { id: string };

export interface Call {
  id: string;
  kind: CallKind;
  name: string;
  hash: string;
  parent?: string;
  ordered?: boolean;
  follows?: string;
  readOnly?: boolean;
  exclusive?: string;
  shielded?: boolean;
  /** It runs in the background, and blocks only the end of its turn. */
  detached?: boolean;
  cut?: boolean;
  /** The event that holds its input. */
  input: number;
  /** `returned` has a result that guardrails must check. `settled` has an outcome that a person gave. */
  phase: "requested" | "running" | "checking" | "lost" | "waiting" | "parked" | "returned" | "settled";
  /** The event that put it in that phase. */
  since: number;
  reviewed?: boolean;
  /** The `binds` hash of the approval that it was given. */
  approved?: string;
  /** An approver changed its input. `asked` is the event with the original input. */
  edited?: boolean;
  asked?: number;
  cancelled?: boolean;
  recovery?: Recovery;
  deadline?: number;
  /** The call whose idempotency key it reuses. */
  origin?: string;
  /** Attempts that ended in an error. */
  failures?: number;
  /** Attempts lost since it last made progress. */
  losses: number;
  /** The last lost attempt, while its outcome is unknown. It may still be running until `busyUntil`. */
  loss?: { cause: EventData["call.lost"]["cause"] | "crash"; from?: number; lingering?: boolean; busyUntil?: number };
  wait?: Wait;
  status?: CallStatus;
  /** The `seq` of the last event that must wake its workflow code or its child. */
  wokenBy: number;
  child?: { seen: number; from: number; usage: Usage; waiting: Waiting[]; wakeAt?: number };
}

export function initialState(): State {
  return {
    seq: 0,
    time: 0,
    key: "",
    epoch: 0,
    pending: [],
    signals: [],
    calls: {},
    steps: 0,
    usage: NO_USAGE,
    context: { from: 0, tokens: 0, overflows: 0 },
    records: {},
  };
}

export function recall<T>(state: State, namespace: string): T | undefined {
  return Object.hasOwn(state.records, namespace) ? (state.records[namespace]?.value as T) : undefined;
}
