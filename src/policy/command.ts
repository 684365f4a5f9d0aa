import { posix } from "node:path";
import { pathTarget } from "./path.ts";
import type { Subject } from "./permission.ts";
import { type ShellPart, shellParts } from "./shell.ts";
import { suggestPattern } from "./suggest.ts";
import type { Target } from "./target.ts";
import { matches, mayMatch, splitPattern, UNKNOWN } from "./wildcard.ts";
import { type Argument, fromSubcommand, programOf } from "./wrappers.ts";

const INCIDENTAL = new Set([":", "cd", "echo", "false", "pwd", "true"]);
const UNMATCHED = { restrictedBy: () => false, allowedBy: () => false };

const textsOf = (words: Argument[]) => words.map((word) => word.text);
const display = (text: string) => text.replaceAll(UNKNOWN, "…");

// Lines and patterns both end in a space, so that `rm *` matches a bare `rm` but not `rmdir`.
const lineOf = (words: string[]) => `${words.join(" ").replace(/\s+/g, " ").trim()} `;

function patternOf(pattern: string): string[] {
  const unquoted = pattern.replace(/(\\.)|["']/g, "$1").replace(/\s+/g, " ");
  const pieces = splitPattern(unquoted);
  return pieces.at(-1) === "" ? pieces : splitPattern(`${unquoted} `);
}

export function commandTargets({ text, root }: Subject & { kind: "command" }, home: string): Target[] {
  const parts = shellParts(text);
  const changesDirectory = parts.some(
    (part) => part.kind === "unknown" || (part.kind === "run" && /^(cd|pushd|popd)$/.test(part.words[0]?.text ?? "")),
  );
  return parts.flatMap((part): Target[] => {
    switch (part.kind) {
      case "run":
        return [runTarget(part, text)];
      case "redirect":
        return [redirectTarget(part, { root, home, changesDirectory })];
      case "unknown": {
        const reason = `What "${display(part.source.slice(0, 200))}" runs is only known at run time, so no rule can check it.`;
        return [{ ...UNMATCHED, label: display(part.source), unanalysable: { verdict: "ask", reason } }];
      }
      default: {
        const reason = `The command cannot be checked against the rules: ${part.reason}. Fix it, or split it into simpler ones.`;
        return [{ ...UNMATCHED, label: text, unanalysable: { verdict: "deny", reason } }];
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
  // A space in a name or a value would let one word match as several.
  const allowedBy = (pattern: string) =>
    ![name, ...assignments].some(({ text }) => /\s/.test(text) && !pattern.includes(text)) &&
    matches(patternOf(pattern), written);
  const suggestion = suggestPattern(program, textsOf(assignments), textsOf(words));
  return {
    label: display(written.trim()),
    restrictedBy(pattern) {
      // Other agents write `rm:*` for `rm *`. A deny rule copied from one of them must still work.
      const readings = [pattern, pattern.replace(/:\*$/, " *")].map(patternOf);
      const some = (test: typeof matches, texts: string[]) =>
        readings.some((one) => texts.some((text) => test(one, text)));
      if (some(matches, [written, ...lines])) return true;
      // An unknown word may expand to nothing, and an unknown directory does not change which program runs.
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

/** Symbolic links are not followed here. The sandbox enforces the same path rules on their targets. */
function redirectTarget(
  { path, access, operand }: ShellPart & { kind: "redirect" },
  { root, home, changesDirectory }: { root?: string; home: string; changesDirectory: boolean },
): Target {
  const label = operand ? display(path) : `${access === "read" ? "<" : ">"} ${display(path)}`;
  const file = path.replace(/^~(?=\/|$)/, () => home);
  const known = root !== undefined && !/^~|\0/.test(file) && (file.startsWith("/") || !changesDirectory);
  const target = known ? pathTarget({ kind: "path", path: posix.resolve(root, file), root, access }, home) : UNMATCHED;
  return { ...target, label, access, redirected: true, incidental: operand || access === "read" };
}
