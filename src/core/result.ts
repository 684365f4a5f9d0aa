import type { Source } from "./content.ts";
import type { Problem } from "./errors.ts";
import type { TurnStatus, Waiting } from "./events.ts";
import type { Usage } from "./usage.ts";

/** How a session came to rest. Once `status` is known, so is whether there is an `output` or an `error`. */
export type Result<Output = unknown> = ResultFields<Output> & Ending<Output>;

export type Ending<Output = unknown> =
  | ({ status: "completed" } & (unknown extends Output ? unknown : { output: Output }))
  | { status: "waiting" | "interrupted" }
  | { status: "failed" | "limit"; error: Problem };

/** What is known of a result whatever its status. */
export interface ResultFields<Output = unknown> {
  session: string;
  status: TurnStatus | "waiting";
  text: string;
  /** Of a workflow, or of an agent with an output schema. */
  output?: Output;
  /** What the answer cites, if anything. */
  sources?: Source[];
  waiting: Waiting[];
  /** Of the whole session, children included. */
  usage: Usage;
  /** Of this turn alone, children included. Absent if it asked no model. */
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
  /** The user whose session it is. */
  owner?: string;
  /** The fault or limit that ended the last run. */
  error?: Problem;
  /** How many replies the session has had. */
  steps: number;
  /** The size of the last request and its reply, in tokens. */
  contextTokens: number;
  archived: boolean;
  createdAt: number;
  updatedAt: number;
}
