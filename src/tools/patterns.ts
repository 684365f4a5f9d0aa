/**
 * The validator compiles patterns with the `u` flag, which rejects much that other validators accept, such as `\-`,
 * `[\w-.]` or a lone brace. This rewrites them in place to equivalents that the flag accepts.
 */
export function normalisePatterns<T>(schema: T): T {
  if (typeof schema !== "object" || schema === null) return schema;
  const node = schema as Record<string, unknown>;
  for (const [key, value] of Object.entries(node)) {
    if (key === "pattern" && typeof value === "string") node[key] = forUnicode(value);
    else if (key === "patternProperties") {
      const entries = Object.entries(Object(value));
      node[key] = Object.fromEntries(entries.map(([name, inner]) => [forUnicode(name), normalisePatterns(inner)]));
    } else if (NAMED.includes(key)) Object.values(Object(value)).forEach(normalisePatterns);
    else if (key !== "const" && key !== "enum") normalisePatterns(value);
  }
  return schema;
}

/** Their keys are the user's names, and not keywords. */
const NAMED = ["properties", "$defs", "definitions", "dependentSchemas"];

const ESCAPE = String.raw`\\[pPu]\{[^}]*\}|\\.`;
const TOKEN = new RegExp(String.raw`${ESCAPE}|\[(?:\\.|[^\]\\])*\]|\{\d+(?:,\d*)?\}|[{}\]]`, "gs");
const IN_CLASS = new RegExp(`${ESCAPE}|.`, "gs");

function forUnicode(pattern: string): string {
  try {
    new RegExp(pattern, "u");
    return pattern;
  } catch {
    return pattern.replace(TOKEN, (token) => {
      if (token.length === 1) return `\\${token}`;
      return token[0] === "[" ? characterClass(token) : plainEscape(token);
    });
  }
}

function characterClass(token: string): string {
  const members = token.match(IN_CLASS) ?? [];
  const isSet = (at: number) => /^\\[dswp]/i.test(members[at] ?? "");
  return members
    .map((one, at) => (one === "-" && (isSet(at - 1) || isSet(at + 1)) ? "\\-" : plainEscape(one)))
    .join("");
}

function plainEscape(token: string): string {
  if (!/^\\[^\dbBcdDfknrsStuvwWx]$/s.test(token)) return token;
  return `\\u${token.charCodeAt(1).toString(16).padStart(4, "0")}`;
}
