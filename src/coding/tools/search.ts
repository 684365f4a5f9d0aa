import { relative, resolve } from "node:path";
import picomatch from "picomatch";
import { PerdureError, type ToolContext, tool } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import type { Sandbox, SearchResult } from "../../sandbox/sandbox.ts";
import type { CodingContext } from "../coding-context.ts";
import { permitRead, sandboxForRead } from "../outside-reads.ts";
import { inputOf } from "./input.ts";

/** Hidden files are part of a project, and `.gitignore` holds even where there is no repository yet. */
const WALK = ["--no-config", "--hidden", "--no-require-git", "--glob=!.git"];
const LINES = [
  "--line-number",
  "--with-filename",
  "--null",
  "--crlf",
  "--binary",
  "--max-columns=400",
  "--max-columns-preview",
];
const SHOWN_LINES = 200;
const SHOWN_PATHS = 10;
const MAX_LISTING_BYTES = 16 * 1024 * 1024;
/** How long an empty search may take to find out what it skipped. */
const SKIPPED_SCAN_MS = 3000;

interface GrepInput {
  pattern: string;
  path?: string;
  include?: string;
  context?: number;
  files_only?: boolean;
}

/** The files that a call is about. */
interface SearchScope {
  coding: CodingContext;
  sandbox: Sandbox;
  ctx: ToolContext;
  /** Where ripgrep starts. */
  root: string;
  /** Ripgrep flags that skip files which cannot pass `includes`. */
  filter: string[];
  includes(file: string): boolean;
}

export const grepTool = (coding: CodingContext) =>
  tool({
    name: "grep",
    description: "Search file contents with a ripgrep regular expression; (?i) ignores case. Honours .gitignore.",
    input: inputOf<GrepInput>(["pattern"], {
      pattern: { type: "string" },
      path: { type: "string", description: "File or directory" },
      include: { type: "string", description: "File names, such as *.{ts,js}" },
      context: { type: "integer", minimum: 0, description: "Lines around each match" },
      files_only: { type: "boolean" },
    }),
    readOnly: true,
    traits: coding.traits,
    subjects: ({ path, include }, ctx) => coding.pathSubjects(path || parseGlob(include).base, "read", ctx),
    permit: (input, ctx) => permitRead(coding, input, input.path || parseGlob(input.include).base, ctx),
    async run(input, ctx) {
      const { pattern, path, include, context, files_only } = input;
      const scope = await scopeOf(coding, ctx, input, include, path);
      const { sandbox, root, filter } = scope;
      const { kind } = await sandbox.stat(root);
      if (kind === "missing") throw new PerdureError("file-not-found", `There is no ${root}. Find it with glob.`);
      if (kind === "other") throw new PerdureError("not-a-file", `${root} is a pipe, a socket or a device.`);
      const args = [
        ...WALK,
        ...(files_only ? ["--files-with-matches", "--null", "--crlf", "--binary"] : LINES),
        ...filter,
        "--sort=path",
        `--context=${context ?? 0}`,
        `--regexp=${withBothUnicodeForms(pattern)}`,
      ];
      const found = await sandbox.ripgrep([...args, "--", root], { signal: ctx.signal });
      const lines = files_only ? filesIn(found, scope).map((file) => shown(file, coding)) : matchesIn(found, scope);
      if (lines.length || found.truncated) return list(scope, lines, found);
      const isEmpty = include && !filesIn(await listFiles(scope), scope).length;
      const none = isEmpty ? `No file matches the include ${include}` : "No matches";
      const encodings = /[^\0-\x7F]/.test(pattern) ? ["[Text that is not UTF-8 can match only an ASCII pattern.]"] : [];
      return list(scope, [...(await describeNoMatch(none, scope)), ...encodings], found);
    },
  });

export const globTool = (coding: CodingContext) =>
  tool({
    name: "glob",
    description:
      "List files by a pattern such as src/**/*.ts. With no slash, it matches at any depth. Honours .gitignore.",
    input: inputOf<{ pattern: string }>(["pattern"], { pattern: { type: "string", minLength: 1 } }),
    readOnly: true,
    traits: coding.traits,
    subjects: async ({ pattern }, ctx) => coding.pathSubjects(parseGlob(pattern).base, "read", ctx),
    permit: (input, ctx) => permitRead(coding, input, parseGlob(input.pattern).base, ctx),
    async run(input, ctx) {
      const scope = await scopeOf(coding, ctx, input, input.pattern);
      if ((await scope.sandbox.stat(scope.root)).kind === "missing")
        return `No files match: there is no ${scope.root}.`;
      const found = await listFiles(scope);
      const files = filesIn(found, scope).map((file) => shown(file, coding));
      return list(
        scope,
        files.length || found.truncated ? files.sort() : await describeNoMatch("No files match", scope),
        found,
      );
    },
  });

/** An accented letter may be saved as one character or as two, and looks the same. Classes are left as they are. */
function withBothUnicodeForms(pattern: string): string {
  return pattern.replace(/\\.|\[(?:\\.|[^\]\\])*\]|(\p{L}\p{M}*)/gu, (whole, letter?: string) => {
    const forms = new Set([whole, whole.normalize("NFC"), whole.normalize("NFD")]);
    return letter && forms.size > 1 ? `(?:${[...forms].join("|")})` : whole;
  });
}

/** A glob with a folder in it starts at the workspace, or at `path`. */
async function scopeOf(
  coding: CodingContext,
  ctx: ToolContext,
  input: object,
  glob?: string,
  path?: string,
): Promise<SearchScope> {
  const { base, matches, negated } = parseGlob(glob);
  const given = path || base;
  const [sandbox, found] = await sandboxForRead(coding, input, given, ctx);
  // Ripgrep prefixes results with the folder as it was given, and a relative one is shorter.
  const root = found === resolve(coding.workspace, given) && isWithin(coding.workspace, found) ? given : found;
  const bases = [".", path || "."].map((start) => resolve(coding.resolve(start), negated?.base ?? base));
  if (!path && !negated) bases.push(found);
  const name = glob?.split("/").at(-1) ?? "";
  // Use a file type, since ripgrep's `--glob` would include ignored files.
  const filter =
    !negated && /^\*\.(\w+|\{\w+(,\w+)+\})$/.test(name) ? [`--type-add=wanted:${name}`, "--type=wanted"] : [];
  function includes(file: string): boolean {
    const full = resolve(coding.workspace, file);
    // A bare name is matched wherever the file is.
    const starts = glob?.includes("/") ? bases : ["/"];
    return (
      starts.some((start) => isWithin(start, full) && matches(relative(start, full).normalize())) !== Boolean(negated)
    );
  }
  return { coding, ctx, sandbox, root, filter, includes };
}

/** The folder to list, and a test for the paths below it. A negated glob has a folder of its own to leave out. */
function parseGlob(pattern = ""): { base: string; matches(path: string): boolean; negated?: { base: string } } {
  if (/^![^(]/.test(pattern)) {
    const { base, matches } = parseGlob(pattern.slice(1));
    return { base: ".", matches, negated: { base } };
  }
  const scanned = picomatch.scan(pattern, { unescape: true });
  const { base, glob } = pattern.includes("/") || !pattern ? scanned : { base: "", glob: `**/${pattern}` };
  // Folders such as `[id]` and `(shop)` are common, so their names match themselves too.
  const escaped = glob.replace(/[()]/g, "\\$&");
  return {
    base: base || ".",
    matches: glob ? picomatch([glob.normalize(), escaped.normalize()], { dot: true }) : () => true,
  };
}

const listFiles = ({ sandbox, root, filter, ctx }: SearchScope, more: string[] = [], signal = ctx.signal) =>
  sandbox.ripgrep([...WALK, ...filter, ...more, "--files", "--null", "--", root], {
    signal,
    maxBytes: MAX_LISTING_BYTES,
  });

function filesIn(found: SearchResult, { coding, includes }: SearchScope): string[] {
  return piecesOf(found, "\0")
    .filter(includes)
    .map((file) => resolve(coding.workspace, file));
}

const shown = (file: string, { workspace }: CodingContext) =>
  isWithin(workspace, file) ? relative(workspace, file) || "." : file;

/** Ripgrep's usual lines, for the files in scope alone. */
function matchesIn(found: SearchResult, { includes }: SearchScope): string[] {
  const lines: string[] = [];
  for (const line of piecesOf(found, /\r?\n/)) {
    const [, file] = /^([^\0]*)\0/.exec(line) ?? /^(.*): binary file matches/.exec(line) ?? [];
    if (file === undefined ? !lines.length || lines.at(-1) === "--" : !includes(file)) continue;
    lines.push(line.replace(/^\.\//, "").replace(/\0(\d+)([:-])/, "$2$1$2"));
  }
  return lines.at(-1) === "--" ? lines.slice(0, -1) : lines;
}

function piecesOf({ code, stdout, stderr }: SearchResult, separator: string | RegExp): string[] {
  // Ripgrep also gives 2 for one unreadable file among many, which is no reason to fail the search.
  if (code === 2 && !stdout && !/Permission denied|No files were searched/.test(stderr)) {
    throw new PerdureError("search-failed", stderr.trim());
  }
  return stdout.split(separator).slice(0, -1);
}

/** Says that nothing was found, and names the paths in scope that were skipped. */
async function describeNoMatch(none: string, scope: SearchScope): Promise<string[]> {
  const { coding, ctx } = scope;
  const timeout = AbortSignal.timeout(SKIPPED_SCAN_MS);
  const all = await listFiles(scope, ["--no-ignore", "--follow"], AbortSignal.any([ctx.signal, timeout]));
  const root = resolve(coding.workspace, scope.root);
  const unfiltered = { ...scope, filter: [], includes: () => true };
  const entered = new Set(filesIn(await listFiles(unfiltered), unfiltered).flatMap((file) => pathsDownTo(root, file)));
  // A broken link is an error to ripgrep, and holds nothing.
  const files = filesIn({ ...all, code: 0 }, scope);
  const skipped = new Set(files.flatMap((file) => pathsDownTo(root, file).find((path) => !entered.has(path)) ?? []));
  const paths = [...skipped].sort().map((path) => shown(path, coding));
  if (paths.length > SHOWN_PATHS || all.truncated || timeout.aborted) paths.splice(SHOWN_PATHS, paths.length, "...");
  const remarks = [];
  if (paths.length)
    remarks.push(`[Ignored files and links were skipped in: ${paths.join(", ")}. To look there, name the path.]`);
  if (coding.confinement.policy.denyRead?.length)
    remarks.push("[Files that the user's rules hide are never searched.]");
  return [remarks.length ? `${none} where it looked.` : `${none}.`, ...remarks];
}

/** For `root/a/b`: `root/a` and `root/a/b`. */
function pathsDownTo(root: string, file: string): string[] {
  const names = relative(root, file).split("/");
  return names.map((_, depth) => resolve(root, ...names.slice(0, depth + 1)));
}

async function list({ sandbox, ctx }: SearchScope, lines: string[], found: SearchResult): Promise<string> {
  const remarks = found.truncated ? ["[The search was stopped early. Narrow it.]"] : [];
  const errors = found.stderr.split("\n").filter((line) => line.includes("(os error"));
  if (errors.length)
    remarks.push(`[Could not be searched: ${errors.slice(0, SHOWN_PATHS).join("; ").replaceAll("rg: ", "")}]`);
  if (lines.length > SHOWN_LINES) {
    const whole = await sandbox.save(ctx.idempotencyKey, `${lines.join("\n")}\n`);
    remarks.unshift(`[${SHOWN_LINES} of ${lines.length} lines. All are in ${whole} ]`);
  }
  return [...lines.slice(0, SHOWN_LINES), ...remarks].join("\n");
}
