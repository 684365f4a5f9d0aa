// Patterns in which `*` matches any text. Matching never backtracks, so no input can make it slow.

/** A placeholder for text that is only known at run time. No real argument can contain NUL. */
export const UNKNOWN = "\0";

/** The literal pieces between the stars. A backslash makes the next character literal. */
export function splitPattern(pattern: string): string[] {
  return pattern.replace(/\\([\\*"'])|\*/g, (_, escaped?: string) => escaped ?? UNKNOWN).split(UNKNOWN);
}

/** A pattern that matches only this text. */
export const escapePattern = (text: string) => text.replace(/[\\*"']/g, "\\$&");

/** Whether the text matches, whatever its unknown parts turn out to be. */
export function matches([first = "", ...rest]: readonly string[], text: string): boolean {
  const last = rest.pop();
  if (last === undefined) return text === first;
  if (!text.startsWith(first)) return false;
  let position = first.length;
  for (const piece of rest) {
    const found = text.indexOf(piece, position);
    if (found < 0) return false;
    position = found + piece.length;
  }
  return text.length - last.length >= position && text.endsWith(last);
}

/** Whether the text matches for some value of its unknown parts. */
export function mayMatch(pieces: readonly string[], text: string): boolean {
  const known = text.split(UNKNOWN);
  if (known.length === 1) return matches(pieces, text);
  const [start = "", end = "", ownStart = "", ownEnd = ""] = [pieces[0], pieces.at(-1), known[0], known.at(-1)];
  if (pieces.length === 1) return matches(known, start);
  // Both have wildcards, so each can absorb the other's middle, and only the ends can conflict.
  return (start.startsWith(ownStart) || ownStart.startsWith(start)) && (end.endsWith(ownEnd) || ownEnd.endsWith(end));
}

/** In a glob, `app/(shop)` means the folder of that name. `@(a)` and `(a|b)` are still patterns. */
export const escapeParentheses = (glob: string) => glob.replace(/(?<![\\?*+@!])\(([^()|\\]*)\)/g, "\\($1\\)");
