import type { Problem } from "./errors.ts";
import type { CallKind, CallStatus, Config, EventData, Recovery, Resumption, Waiting } from "./events.ts";
import type { Spent } from "./limits.ts";
import { NO_USAGE, type Usage } from "./usage.ts";

/** Changes whenever `State` or `fold` does, which voids stored snapshots. */
export const STATE_VERSION = 4;

/** All that `decide` needs. It is plain JSON, and holds no content: only the `seq` of the event that has it. */
export interface State {
  seq: number;
  time: number;
  key: string;
  parent?: EventData["session.created"]["parent"];
  /** The `seq` of the event that opened it. */
  epoch: number;
  config?: Config;
  /** The event that holds the instructions and tool definitions. */
  setup?: number;
  firstMessage?: number;
  /** The last message or order with an app's context that entered a request or started a turn. */
  contextFrom?: number;
  /** Messages, notes and orders that have yet to enter a request or start a turn. */
  pending: Pending[];
  /** Signals that came before anything waited for them. */
  signals: { seq: number; name: string; sent: number }[];
  turn?: Turn;
  /** The model request that has no reply yet. */
  request?: { seq: number; purpose: EventData["model.requested"]["purpose"]; estimate?: Usage };
  /** Calls that have not finished, in the order that they were requested. */
  calls: Record<string, Call>;
  last?: EventData["turn.ended"] & { seq: number };
  /** Of the open turn, or else of the last. */
  turnUsage?: Usage;
  failure?: EventData["run.failed"] & { epoch: number; time: number; count: number };
  steps: number;
  lastTool?: string;
  usage: Usage;
  context: ContextState;
  records: Record<string, Omit<EventData["record"], "namespace">>;
}

export interface Pending extends Resumption {
  seq: number;
  kind: "message" | "note" | "order";
  /** `join` asks for a step, and `queue` for a turn. `held` enters the next request, whenever there is one. */
  mode: "join" | "queue" | "held";
  by?: string;
  context?: true;
  trace?: string;
  screened?: boolean;
  tool?: string;
}

export interface Turn {
  seq: number;
  by?: string;
  /** The order that this turn carries out, with no model. */
  order?: number;
  /** The reply that asked for no calls, or the ordered call's outcome. */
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
  /** Fingerprints of the latest calls, each with its result. */
  recent: string[];
}

export interface ContextState {
  /** The prompt needs no event older than this. */
  from: number;
  /** The server's count of the last step's request and reply, or 0 if the context was replaced since. */
  tokens: number;
  /** The last prompt that this model took: the server's count of its tokens, and our own of its bytes. */
  counted?: { tokens: number; size: number };
  /** The window that the server named in a refusal, in tokens. */
  window?: number;
  /** The size of a prompt that it refused, in bytes. */
  ceiling?: number;
  /** One refusal may be a matter of one dense text. The ceiling lasts once there was an earlier one. */
  refusedBefore?: boolean;
  /** Answers to a request for a summary that gave none, since the last that did. */
  failedSummaries?: number;
  /** Refusals since the last step's reply. */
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
  /** It holds up no step and no other call, but only its turn's end. */
  detached?: boolean;
  cut?: boolean;
  /** The event that holds its input. */
  input: number;
  /** `returned` has an outcome that guardrails must see, and `settled` one that a person gave. */
  phase: "requested" | "running" | "checking" | "lost" | "waiting" | "parked" | "returned" | "settled";
  /** The event that put it in that phase. */
  since: number;
  reviewed?: boolean;
  /** What the approval that it was given binds. */
  approved?: string;
  /** An approver changed its input. `asked` is the event with the input that they were asked about. */
  edited?: boolean;
  asked?: number;
  cancelled?: boolean;
  recovery?: Recovery;
  deadline?: number;
  /** The call whose idempotency key it keeps. */
  origin?: string;
  /** Attempts that ended in an error. */
  failures?: number;
  /** Attempts lost since it last made progress. */
  losses: number;
  /** The last loss, while nobody knows what came of it. Until `busyUntil`, that attempt may still be running. */
  loss?: { cause: EventData["call.lost"]["cause"] | "crash"; from?: number; lingering?: boolean; busyUntil?: number };
  wait?: Wait;
  status?: CallStatus;
  /** The last event that its replayed code, or its child, has to hear of. */
  stirred: number;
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
