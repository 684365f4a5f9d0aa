// What passes between a script's thread and the runtime's. Values cross as JSON text, never as objects.

/** The script and its bounds, given to its thread once. */
export interface Job {
  code: string;
  tools: string[];
  /** Four words, for `Math.random`. */
  seed: number[];
  memory: number;
  calls: number;
}

/** How one of the script's requests ended: with JSON, or with the words and code of an error. */
export type Outcome = { id: number; json?: string; error?: undefined } | { id: number; error: string; code: string };

/** Lets the script run until it can do no more. The first has no outcome. */
export interface Stimulus {
  now: number;
  outcome?: Outcome;
}

/** A call to a tool, or, with none, a sleep. */
export interface Request {
  id: number;
  tool?: string;
  json: string;
}

export type Bound = "memory" | "stack" | "calls" | "input" | "time";

export type Ending = { returned: string } | { threw: string } | { exceeded: Bound };

/** All that the script did with one stimulus. */
export interface Reaction {
  requests: Request[];
  printed: string;
  ending?: Ending;
}
