/** Rules such as `bash(npm test *)` and `mcp__files__*`. Deny beats ask, and ask beats allow. */
export interface Permissions {
  allow?: readonly string[];
  ask?: readonly string[];
  deny?: readonly string[];
}

/** What the brackets of a rule are matched against. */
export type Subject =
  | { kind: "command"; text: string }
  /** A real, absolute path. Relative patterns start from `root`. */
  | { kind: "path"; path: string; root: string; access: "read" | "write" }
  | { kind: "text"; text: string };

/** A verdict on one call. */
export type Permission =
  | { verdict: "allow" }
  /** `rules` would let such calls through for the session. Without them, no rule or grant can stand in for a person. */
  | { verdict: "ask"; reason: string; rules?: string[] }
  | { verdict: "deny"; reason: string };
