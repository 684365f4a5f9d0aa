import type { Subject } from "./permission.ts";
import { literal, matches, piecesOf } from "./wildcard.ts";

/** One thing in a call that rules are held against: a program of a command, a path or a text. */
export interface Target {
  label: string;
  /** Whether a deny or an ask rule applies. It sees through disguises, and says `maybe` of what it cannot know yet. */
  caughtBy(pattern: string): boolean | "maybe";
  /** Whether an allow rule applies, which it does only to what it plainly names. */
  allowedBy(pattern: string): boolean;
  /** A pattern that would allow it, and its like. */
  suggestion?: string;
  /** For a path: the rules `read(...)`, or `write(...)` and `edit(...)`, bind it whatever the tool. */
  access?: "read" | "write";
  /** A file that a command redirects, so the tool's own rules, which are about commands, do not bind it. */
  redirected?: boolean;
  /** It needs no allow rule of its own, as `cd` does not in `cd app && npm test`. */
  incidental?: boolean;
  /** What rules cannot see. Where there are any, it gets this verdict. */
  blind?: { verdict: "ask" | "deny"; reason: string };
}

/** `home` is what `~` stands for. The shell's grammar and the path matcher are loaded when first needed. */
export async function targetsOf(subjects: readonly Subject[], home: string): Promise<Target[]> {
  const each = subjects.map(async (subject) => {
    if (subject.kind === "command") return (await import("./command.ts")).commandTargets(subject, home);
    if (subject.kind === "path") return [(await import("./path.ts")).pathTarget(subject, home)];
    return [textTarget(subject.text)];
  });
  return (await Promise.all(each)).flat();
}

/** For a tool that names no subjects: every value in its input. */
export function inputTargets(input: unknown): Target[] {
  if (typeof input === "object" && input !== null) return Object.values(input).flatMap(inputTargets);
  return input === undefined ? [] : [textTarget(String(input))];
}

function textTarget(text: string): Target {
  return {
    label: text,
    caughtBy: (pattern) => matches(piecesOf(pattern.toLowerCase()), text.trim().toLowerCase()),
    allowedBy: (pattern) => matches(piecesOf(pattern), text.trim()),
    suggestion: (text.length <= 1000 && literal(text.trim())) || undefined,
  };
}
