// Finds everything that a shell command may run or redirect, by parsing it. Nothing is executed.

import {
  type Command,
  forEachChild,
  type ParameterExpansionPart,
  type ParsedScript,
  parse,
  type Redirect,
  type SyntaxNode,
  type WordPart,
} from "unbash";
import { UNKNOWN } from "./wildcard.ts";
import { type Argument, filesShown, filesWritten, programOf, unwrap } from "./wrappers.ts";

const MAX_CHARACTERS = 500_000;
const MAX_PARTS = 5_000;
const MAX_NESTING = 32;
const SUBSTITUTION = /[$<>]\(|`/;
/** A subscript is arithmetic, where the parser misreads these characters. */
const ODD_IN_ARITHMETIC = /['#]|[<>]\(/;

export type ShellPart =
  /** With no words, it only sets variables. `plain` marks a wrapper that only runs other parts. */
  | { kind: "run"; assignments: Argument[]; words: Argument[]; plain?: boolean }
  /** `operand` marks a file argument rather than a redirect, such as one that `touch` writes or git shows. */
  | { kind: "redirect"; path: string; access: "read" | "write"; operand?: true }
  /** A command that is only known at run time. */
  | { kind: "unknown"; source: string }
  /** Parsing failed, so the list of parts may be incomplete. */
  | { kind: "unreadable"; reason: string };

/** What a wrapper passes on to the command that it runs. */
interface Scope {
  depth: number;
  assignments: Argument[];
  /** Parts of the text are filled in at run time, so its syntax errors may not be real. */
  partial?: boolean;
  /** In arithmetic, bash runs a substitution even between single quotes. */
  evaluated?: boolean;
}

class Unreadable extends Error {}

export function shellParts(text: string): ShellPart[] {
  const reader = new ShellReader();
  try {
    if (text.includes(UNKNOWN)) throw new Unreadable("it holds a NUL character");
    reader.script(text, { depth: 0, assignments: [] });
  } catch (error) {
    if (!(error instanceof Unreadable || error instanceof RangeError)) throw error;
    const reason = error instanceof Unreadable ? error.message : "it is nested too deeply";
    reader.parts.push({ kind: "unreadable", reason });
  }
  return reader.parts;
}

class ShellReader {
  readonly parts: ShellPart[] = [];
  private characters = 0;

  script(text: string, scope: Scope): void {
    const partial = text.includes(UNKNOWN);
    if (partial) this.add({ kind: "unknown", source: text });
    this.visit(this.parse(text.replaceAll(UNKNOWN, () => "$?")), { ...scope, partial });
  }

  /** Text that is parsed again or passed on by a wrapper counts again, which bounds the total work. */
  private spend(characters: number): void {
    this.characters += characters;
    if (this.characters > MAX_CHARACTERS) throw new Unreadable(`it is longer than ${MAX_CHARACTERS} characters`);
  }

  private parse(text: string): ParsedScript {
    this.spend(text.length);
    return parse(text);
  }

  private add(part: ShellPart): void {
    if (this.parts.push(part) > MAX_PARTS) throw new Unreadable(`it has more than ${MAX_PARTS} parts`);
  }

  private visit(node: SyntaxNode, outer: Scope): void {
    const scope = scopeIn(node, outer);
    const hidden = missedSubstitution(node, scope);
    if (hidden) this.add({ kind: "unknown", source: hidden });
    if (node.type === "Command") this.command(node, scope);
    if (node.type === "Redirect") this.redirect(node);
    const error = node.type === "Script" && !scope.partial && node.errors?.[0];
    if (error) throw new Unreadable(`its syntax is wrong (${error.message})`);
    forEachChild(node.type === "ParameterExpansion" ? this.withSingleOperand(node) : node, (child) =>
      this.visit(child, scope),
    );
  }

  /**
   * The parser splits `${a/b/c}` and `${a:b:c}` at the first separator, even inside a substitution, which it then
   * misses. Rewritten as `${a%b/c}`, the same text has a single operand.
   */
  private withSingleOperand(node: ParameterExpansionPart): SyntaxNode {
    const { operation, text, pos } = node;
    if ((operation?.type !== "Replace" && operation?.type !== "Slice") || !/[(`]/.test(text)) return node;
    const source = `${text.slice(0, operation.pos - pos)}%${text.slice(operation.operatorEnd - pos)}`;
    const command = this.parse(source).commands[0]?.command;
    return (command?.type === "Command" && command.name) || node;
  }

  private command(node: Command, scope: Scope): void {
    for (const { text } of scope.assignments) this.spend(text.length);
    const own = node.prefix.flatMap((item) => (item.type === "Assignment" ? [argumentOf(item)] : []));
    const assignments = [...scope.assignments, ...own];
    if (node.name) this.run([node.name, ...node.args].map(argumentOf), inputOf(node), { ...scope, assignments });
    else if (own.length > 0) this.add({ kind: "run", assignments, words: [] });
  }

  private run(words: Argument[], input: string | undefined, scope: Scope): void {
    const [name, ...rest] = words;
    if (!name) return;
    const source = words.map((word) => word.text).join(" ");
    if (name.splits || programOf(name).includes(UNKNOWN)) {
      this.add({ kind: "unknown", source });
      return;
    }
    const { wrapped, plain } = unwrap(name, rest);
    this.add({ kind: "run", assignments: scope.assignments, words, plain });
    for (const path of filesWritten(name, rest)) this.add({ kind: "redirect", path, access: "write", operand: true });
    for (const path of filesShown(name, rest)) this.add({ kind: "redirect", path, access: "read", operand: true });
    for (const inner of wrapped) {
      if (inner.kind === "command") {
        for (const { text } of [...scope.assignments, ...inner.words]) this.spend(text.length);
        const assignments = [...scope.assignments, ...(inner.assignments ?? [])];
        this.run(inner.words, input, deeper({ ...scope, assignments }));
      } else if (inner.kind === "script") this.script(inner.text, scope);
      else if (input === undefined) this.add({ kind: "unknown", source });
      else this.script(input, scope);
    }
  }

  private redirect({ operator, target }: Redirect): void {
    if (!target || target.parts?.[0]?.type === "ProcessSubstitution") return;
    const path = argumentOf(target).text;
    if (operator.endsWith("&") && /^(\d+-?|-)$/.test(path)) return;
    if (/^\/dev\/(null|zero|stdin|stdout|stderr|u?random|fd\/\d+)$/.test(path)) return;
    if (operator.includes("<")) this.add({ kind: "redirect", path, access: "read" });
    if (operator.includes(">")) this.add({ kind: "redirect", path, access: "write" });
  }
}

function scopeIn(node: SyntaxNode, outer: Scope): Scope {
  if (node.type === "Script") return { ...deeper(outer), evaluated: false };
  if (node.type.startsWith("Arithmetic")) return { ...outer, evaluated: true };
  return node.type === "ParameterExpansion" ? deeper(outer) : outer;
}

/** Text in which bash may run a command that the parser misses. Each case was found by comparing the two. */
function missedSubstitution(node: SyntaxNode, { evaluated }: Scope): string | undefined {
  const ifSubstitutes = (text = "") => (SUBSTITUTION.test(text) ? text : undefined);
  switch (node.type) {
    // Such words as `a=(b)$(c)` and `a[b c]$(d)` are left whole.
    case "Word":
      return node.parts ? undefined : ifSubstitutes(node.text.replace(/\\./gs, ""));
    case "Literal":
      return ifSubstitutes(node.text.replace(/\\.|[<>]\(/gs, "_"));
    case "SingleQuoted":
    case "AnsiCQuoted":
      return evaluated ? ifSubstitutes(node.value) : undefined;
    // What follows `>&` is expanded twice.
    case "Redirect":
      return node.operator === ">&" && node.target ? ifSubstitutes(argumentOf(node.target).text) : undefined;
    case "Assignment":
      return ODD_IN_ARITHMETIC.test(node.index?.text ?? "") ? ifSubstitutes(node.index?.text) : undefined;
    case "ParameterExpansion": {
      const { text, index, operation } = node;
      // A stray parenthesis ends `((` early, and bash then takes it for two subshells.
      if (evaluated && text.split("(").length !== text.split(")").length) return text;
      if (operation?.type === "Unknown" || ODD_IN_ARITHMETIC.test(index?.text ?? "")) return ifSubstitutes(text);
      return operation?.type === "Slice" && text.includes("'") ? ifSubstitutes(text) : undefined;
    }
    default:
      return undefined;
  }
}

function deeper(scope: Scope): Scope {
  if (scope.depth >= MAX_NESTING) throw new Unreadable(`it is nested more than ${MAX_NESTING} deep`);
  return { ...scope, depth: scope.depth + 1 };
}

function argumentOf(word: Command["args"][number]): Argument {
  if (word.type === "Assignment") {
    const value = word.value.type === "Word" && !word.index ? argumentOf(word.value).text : UNKNOWN;
    return { text: `${word.name}${word.append ? "+" : ""}=${value}` };
  }
  if (!word.parts) return { text: word.value };
  return { text: word.parts.map(textOf).join(""), splits: word.parts.some(splits) };
}

function textOf(part: WordPart): string {
  switch (part.type) {
    case "Literal":
    case "SingleQuoted":
    case "AnsiCQuoted":
      return part.value;
    case "DoubleQuoted":
    case "LocaleString":
      return part.parts.map(textOf).join("");
    default:
      return UNKNOWN;
  }
}

function splits(part: WordPart): boolean {
  if (part.type !== "DoubleQuoted" && part.type !== "LocaleString") return textOf(part) === UNKNOWN;
  return part.parts.some((child) => child.type !== "Literal" && /^\$(@|\{.*@)/s.test(child.text));
}

/** The command's standard input, if it is a here-document or a here-string. */
function inputOf({ redirects }: Command): string | undefined {
  const last = redirects.findLast(({ operator, descriptor }) =>
    descriptor ? descriptor.type === "FileDescriptor" && descriptor.value === 0 : operator.startsWith("<"),
  );
  if (last?.type === "HereString") return last.target && argumentOf(last.target).text;
  if (last?.type !== "HereDoc") return undefined;
  const { parts, text } = last.body;
  if (last.delimiter?.quoted) return text;
  return parts ? parts.map(textOf).join("") : text.replace(/\\([$`\\])|\\\n/g, "$1");
}
