import { posix } from "node:path";
import { pathTarget } from "./path.ts";
import type { Subject } from "./permission.ts";
import { type ShellPart, shellParts } from "./shell.ts";
import { suggestPattern } from "./suggest.ts";
import type { Target } from "./target.ts";
import { matches, mayMatch, piecesOf, UNKNOWN } from "./wildcard.ts";
import { type Argument, fromSubcommand, programOf } from "./wrappers.ts";

const INCIDENTAL = new Set([":", "cd", "echo", "false", "pwd", "true"]);
const UNMATCHED = { caughtBy: () => false, allowedBy: () => false };

const textsOf = (words: Argument[]) => words.map((word) => word.text);
const shown = (text: string) => text.replaceAll(UNKNOWN, "…");

// Lines and patterns both end in a space, which is how `rm *` matches a bare `rm` and not `rmdir`.
const lineOf = (words: string[]) => `${words.join(" ").replace(/\s+/g, " ").trim()} `;

function patternOf(pattern: string): string[] {
  const unquoted = pattern.replace(/(\\.)|["']/g, "$1").replace(/\s+/g, " ");
  const pieces = piecesOf(unquoted);
  return pieces.at(-1) === "" ? pieces : piecesOf(`${unquoted} `);
}

export function commandTargets({ text, root }: Subject & { kind: "command" }, home: string): Target[] {
  const parts = shellParts(text);
  const moves = parts.some(
    (part) => part.kind === "unknown" || (part.kind === "run" && /^(cd|pushd|popd)$/.test(part.words[0]?.text ?? "")),
  );
  return parts.flatMap((part): Target[] => {
    switch (part.kind) {
      case "run":
        return [runTarget(part, text)];
      case "redirect":
        return [redirectTarget(part, { root, home, moves })];
      case "unknown": {
        const reason = `What "${shown(part.source.slice(0, 200))}" runs is only known at run time, so no rule can check it.`;
        return [{ ...UNMATCHED, label: shown(part.source), blind: { verdict: "ask", reason } }];
      }
      default: {
        const reason = `The command cannot be checked against the rules: ${part.why}. Mend it, or split it into simpler ones.`;
        return [{ ...UNMATCHED, label: text, blind: { verdict: "deny", reason } }];
      }
    }
  });
}

function runTarget({ assignments, words, plain }: ShellPart & { kind: "run" }, whole: string): Target {
  const [name = { text: "" }, ...rest] = words;
  const program = programOf(name);
  const written = lineOf(textsOf([...assignments, ...words]));
  const bare = [textsOf(words), ...[rest, fromSubcommand(program, rest)].map((tail) => [program, ...textsOf(tail)])];
  const lines = words.length > 0 ? [...new Set(bare.map(lineOf))] : [];
  // A space in a name or a value would let one word pass for several.
  const allowedBy = (pattern: string) =>
    ![name, ...assignments].some(({ text }) => /\s/.test(text) && !pattern.includes(text)) &&
    matches(patternOf(pattern), written);
  const suggestion = suggestPattern(program, textsOf(assignments), textsOf(words));
  return {
    label: shown(written.trim()),
    caughtBy(pattern) {
      // Other agents write `rm:*` for `rm *`, and a deny rule that was carried over must not be idle.
      const readings = [pattern, pattern.replace(/:\*$/, " *")].map(patternOf);
      const some = (test: typeof matches, texts: string[]) =>
        readings.some((one) => texts.some((text) => test(one, text)));
      if (some(matches, [written, ...lines])) return true;
      // An unknown word may be no word at all, and a folder that is unknown does not change the program.
      const open = lines
        .filter((line) => !line.split(" ")[0]?.includes(UNKNOWN))
        .map((line) => line.replaceAll("\0 ", "\0"));
      if (/[|;&<>]/.test(pattern)) return some(matches, [lineOf([whole.replace(/["']/g, "")])]);
      return some(mayMatch, open) && "maybe";
    },
    allowedBy,
    suggestion: suggestion && allowedBy(suggestion) ? suggestion : undefined,
    incidental: plain || (assignments.length === 0 && INCIDENTAL.has(name.text)),
  };
}

/** Links are not followed here. The sandbox, which holds the same path rules, is what stops those. */
function redirectTarget(
  { path, access, operand }: ShellPart & { kind: "redirect" },
  { root, home, moves }: { root?: string; home: string; moves: boolean },
): Target {
  const label = operand ? shown(path) : `${access === "read" ? "<" : ">"} ${shown(path)}`;
  const file = path.replace(/^~(?=\/|$)/, () => home);
  const known = root !== undefined && !/^~|\0/.test(file) && (file.startsWith("/") || !moves);
  const target = known ? pathTarget({ kind: "path", path: posix.resolve(root, file), root, access }, home) : UNMATCHED;
  return { ...target, label, access, redirected: true, incidental: operand || access === "read" };
}
