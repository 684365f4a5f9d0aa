// The messages between a script's thread and the main thread. Values cross as JSON text, never as objects.

/** The script and its limits, sent to its thread once. */
export interface ScriptJob {
  code: string;
  tools: string[];
  /** Four 32-bit integers that seed `Math.random`. */
  seed: number[];
  memory: number;
  calls: number;
}

/** How one of the script's requests ended: with JSON, or with an error's message and code. */
export type RequestOutcome =
  { id: number; json?: string; error?: undefined } | { id: number; error: string; code: string };

/** Runs the script until it blocks. The first input has no outcome. */
export interface ScriptInput {
  now: number;
  outcome?: RequestOutcome;
}

/** A tool call, or a sleep if `tool` is absent. */
export interface ScriptRequest {
  id: number;
  tool?: string;
  json: string;
}

export type LimitName = "memory" | "stack" | "calls" | "input" | "time";

export type ScriptEnd = { returned: string } | { threw: string } | { exceeded: LimitName };

/** Everything that the script did after one input. */
export interface ScriptOutput {
  requests: ScriptRequest[];
  printed: string;
  ending?: ScriptEnd;
}
