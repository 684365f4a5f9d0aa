import { createHmac, randomUUID } from "node:crypto";
import { PerdureError } from "../../core/errors.ts";
import type { SessionContext } from "../../tools/context.ts";

/**
 * `true` hides email addresses and phone numbers. Named patterns are hidden too, and `false` turns off a built-in one.
 */
export type PersonalData = boolean | Record<string, RegExp | false>;
export type Patterns = readonly (readonly [kind: string, pattern: RegExp])[];

// Every repetition is bounded, since these run over whatever a tool returns. It is a string because Unicode classes are
// slow to compile, and a regex literal compiles when its module is parsed.
const EMAIL = String.raw`(?<![\p{L}\p{N}])[\p{L}\p{N}][\p{L}\p{N}._%+'-]{0,63}@(?:[\p{L}\p{N}-]{1,63}\.){1,8}\p{L}{2,24}`;
const builtIn = () => ({
  email: new RegExp(EMAIL, "u"),
  phone:
    /(?<![\w+.-])(?:\+\d(?:[ .()-]{0,2}\d){7,14}|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}|0\d(?:[ ]?\d){8,9})(?![\w]|-\d)/,
});
const KIND = /^[A-Za-z]\w{0,31}$/;
const PLACEHOLDER = /\[[A-Za-z]\w{0,31}:[0-9a-f]{12}\]/g;
/** Record namespaces: the session's secret, and the value of each placeholder that the model was shown. */
const SECRET = "placeholders";
const recordOf = (placeholder: string) => `placeholder ${placeholder}`;

export function patternsOf(personalData: PersonalData = false): Patterns {
  if (!personalData) return [];
  const all: Record<string, RegExp | false> = { ...builtIn(), ...(personalData === true ? {} : personalData) };
  return Object.entries(all).flatMap(([kind, pattern]) => {
    if (pattern === false) return [];
    if (!KIND.test(kind) || !(pattern instanceof RegExp)) {
      const remedy = "Give a regular expression under a name of letters and digits, as in { account: /AC-\\d{8}/ }.";
      throw new PerdureError("invalid-code-mode", `Code mode cannot use "${kind}" as personal data. ${remedy}`);
    }
    return [[kind, new RegExp(pattern, `${pattern.flags.replace(/[gy]/g, "")}g`)] as const];
  });
}

/**
 * Swaps personal data for placeholders and back. A placeholder is a keyed hash of its value, so it is stable across the
 * session's scripts and replays, and reveals nothing without the log.
 */
export class Placeholders {
  readonly #patterns: Patterns;
  readonly #ctx: SessionContext;
  /** A replay fills this again, so only those that reach the model need a record. */
  readonly #values = new Map<string, string>();
  #secret?: string;

  constructor(patterns: Patterns, ctx: SessionContext) {
    this.#patterns = patterns;
    this.#ctx = ctx;
  }

  hide<T>(value: T): T {
    return this.#patterns.length ? mapText(value, (text) => this.#hideIn(text)) : value;
  }

  /** For text that already has placeholders, whose digits a pattern might match. */
  hideOutsidePlaceholders(text: string): string {
    const pieces = text.split(new RegExp(`(${PLACEHOLDER.source})`));
    return pieces.map((piece, index) => (index % 2 ? piece : this.#hideIn(piece))).join("");
  }

  /** Throws for a placeholder that was made up or copied wrongly, which a tool would take for a real value. */
  restore<T>(value: T): T {
    if (!this.#patterns.length) return value;
    const restore = (placeholder: string) => {
      const real = this.#values.get(placeholder) ?? this.#ctx.recall<string>(recordOf(placeholder));
      if (real !== undefined) return real;
      throw new PerdureError("unknown-placeholder", `${placeholder} stands for nothing. Copy a placeholder exactly.`);
    };
    return mapText(value, (text) => text.replace(PLACEHOLDER, restore));
  }

  /** Records the placeholders in a text for the model, so that its later scripts can use them. */
  publish(text: string): string {
    for (const [placeholder] of text.matchAll(PLACEHOLDER)) {
      const real = this.#values.get(placeholder);
      const record = recordOf(placeholder);
      if (real !== undefined && this.#ctx.recall(record) === undefined) void this.#ctx.remember(record, real);
    }
    return text;
  }

  /** Matches that overlap become one placeholder, so no part of either shows. */
  #hideIn(text: string): string {
    const matches = this.#patterns.flatMap(([kind, pattern]) =>
      Array.from(text.matchAll(pattern), ({ index, 0: found }) => ({ kind, start: index, end: index + found.length })),
    );
    const spans: typeof matches = [];
    for (const match of matches.sort((a, b) => a.start - b.start || b.end - a.end)) {
      const last = spans.at(-1);
      if (last && match.start < last.end) last.end = Math.max(last.end, match.end);
      else if (match.start < match.end) spans.push(match);
    }
    const pieces = spans.map(
      ({ kind, start, end }, index) =>
        text.slice(spans[index - 1]?.end ?? 0, start) + this.#placeholderFor(kind, text.slice(start, end)),
    );
    return pieces.join("") + text.slice(spans.at(-1)?.end ?? 0);
  }

  #placeholderFor(kind: string, real: string): string {
    this.#secret ??= this.#ctx.recall<string>(SECRET);
    if (this.#secret === undefined) {
      this.#secret = randomUUID();
      // Logged ahead of any call that could depend on it, so it need not be awaited.
      void this.#ctx.remember(SECRET, this.#secret);
    }
    const placeholder = `[${kind}:${createHmac("sha256", this.#secret).update(real).digest("hex").slice(0, 12)}]`;
    this.#values.set(placeholder, real);
    return placeholder;
  }
}

/** Changes each string in a JSON value, keys included. */
function mapText<T>(value: T, change: (text: string) => string): T {
  if (typeof value === "string") return change(value) as T;
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map((item) => mapText(item, change)) as T;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [change(key), mapText(item, change)])) as T;
}
