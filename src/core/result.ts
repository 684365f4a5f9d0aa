import type { Source } from "./content.ts";
import type { Problem } from "./errors.ts";
import type { TurnStatus, Waiting } from "./events.ts";
import type { Usage } from "./usage.ts";

/** The outcome of a run. Narrowing on `status` tells whether there is an `output` or an `error`. */
export type Result<Output = unknown> = ResultFields<Output> & ResultByStatus<Output>;

export type ResultByStatus<Output = unknown> =
  | ({ status: "completed" } & (unknown extends Output ? unknown : { output: Output }))
  | { status: "waiting" | "interrupted" }
  | { status: "failed" | "limit"; error: Problem };

/** The fields that every result has, whatever its status. */
export interface ResultFields<Output = unknown> {
  session: string;
  status: TurnStatus | "waiting";
  text: string;
  /** Set for a workflow, or an agent with an output schema. */
  output?: Output;
  /** What the answer cites, if anything. */
  sources?: Source[];
  waiting: Waiting[];
  /** For the whole session, subagents included. */
  usage: Usage;
  /** For this turn only, subagents included. Absent if it made no model request. */
  turnUsage?: Usage;
  error?: Problem;
}

/** `suspended` means that work is left and no process holds it. */
export type SessionState = "idle" | "running" | "waiting" | "suspended";

export interface Status {
  session: string;
  state: SessionState;
  waiting: Waiting[];
  usage: Usage;
  agent: string;
  version?: string;
  model?: string;
  /** The start of the first message. */
  title?: string;
  workspace?: string;
  /** The user who owns the session. */
  owner?: string;
  /** The error or limit that ended the last run. */
  error?: Problem;
  /** How many replies the session has had. */
  steps: number;
  /** The size of the last request and its reply, in tokens. */
  contextTokens: number;
  archived: boolean;
  createdAt: number;
  updatedAt: number;
}
