import type { Subject } from "./permission.ts";
import { escapePattern, matches, splitPattern } from "./wildcard.ts";

/** One thing in a call that rules are matched against: a program in a command, a path or a text. */
export interface Target {
  label: string;
  /**
   * Whether a deny or ask rule matches. It ignores quotes and paths, and is `maybe` if that depends on run-time values.
   */
  restrictedBy(pattern: string): boolean | "maybe";
  /** Whether an allow rule matches. This is stricter: the target must match as written. */
  allowedBy(pattern: string): boolean;
  /** A pattern that would allow it and similar targets. */
  suggestion?: string;
  /** For a path: `read(...)` rules, or `write(...)` and `edit(...)` rules, apply to it in any tool. */
  access?: "read" | "write";
  /** A file that a command redirects. The tool's own rules are about commands, so they do not apply to it. */
  redirected?: boolean;
  /** It needs no allow rule of its own, like `cd` in `cd app && npm test`. */
  incidental?: boolean;
  /** Set if the target cannot be analysed. It gets this verdict whenever the tool has rules with patterns. */
  unanalysable?: { verdict: "ask" | "deny"; reason: string };
}

/** `home` replaces `~`. The shell parser and the glob matcher are loaded on first use. */
export async function targetsOf(subjects: readonly Subject[], home: string): Promise<Target[]> {
  const each = subjects.map(async (subject) => {
    if (subject.kind === "command") return (await import("./command.ts")).commandTargets(subject, home);
    if (subject.kind === "path") return [(await import("./path.ts")).pathTarget(subject, home)];
    return [textTarget(subject.text)];
  });
  return (await Promise.all(each)).flat();
}

/** For a tool with no `subjects`: every value in its input. */
export function inputTargets(input: unknown): Target[] {
  if (typeof input === "object" && input !== null) return Object.values(input).flatMap(inputTargets);
  return input === undefined ? [] : [textTarget(String(input))];
}

function textTarget(text: string): Target {
  return {
    label: text,
    restrictedBy: (pattern) => matches(splitPattern(pattern.toLowerCase()), text.trim().toLowerCase()),
    allowedBy: (pattern) => matches(splitPattern(pattern), text.trim()),
    suggestion: (text.length <= 1000 && escapePattern(text.trim())) || undefined,
  };
}
