import { isAbsolute, relative, resolve } from "node:path";
import picomatch from "picomatch";
import { PerdureError, tool } from "../../index.ts";
import type { Sandbox, SearchResult } from "../../sandbox/sandbox.ts";
import type { Workbench } from "../workbench.ts";
import { inputOf } from "./input.ts";

/** Hidden files are part of a project, and `.gitignore` holds even where there is no repository yet. */
const WALK = ["--no-config", "--hidden", "--no-require-git", "--glob=!.git"];
const LINES = ["--line-number", "--with-filename", "--crlf", "--max-columns=400", "--max-columns-preview"];
const SHOWN_LINES = 200;
const MAX_LISTING_BYTES = 16 * 1024 * 1024;

interface Search {
  pattern: string;
  path?: string;
  include?: string;
  context?: number;
}

export const grepTool = (bench: Workbench) =>
  tool({
    name: "grep",
    description: "Search file contents with a ripgrep regular expression; (?i) ignores case. Honours .gitignore.",
    input: inputOf<Search>(["pattern"], {
      pattern: { type: "string" },
      path: { type: "string", description: "File or directory" },
      include: { type: "string", description: "File names, such as *.{ts,js}" },
      context: { type: "integer", minimum: 0, description: "Lines around each match" },
    }),
    readOnly: true,
    traits: bench.traits,
    subjects: ({ path }, ctx) => bench.pathSubjects(path || ".", "read", ctx),
    async run({ pattern, path, include, context }, ctx) {
      const sandbox = await bench.sandbox(ctx);
      const { kind } = await sandbox.stat(path || ".");
      if (kind === "missing") throw new PerdureError("file-not-found", `There is no ${path}. Find it with glob.`);
      if (kind === "other") throw new PerdureError("not-a-file", `${path} is a pipe, a socket or a device.`);
      // A file type, since ripgrep lets a glob bring back ignored files.
      const names = include ? [`--type-add=wanted:${include.split("/").at(-1)}`, "--type=wanted"] : [];
      const args = [...WALK, ...LINES, ...names, "--sort=path", `--context=${context ?? 0}`, `--regexp=${pattern}`];
      const found = await sandbox.ripgrep([...args, "--", path || "."], { signal: ctx.signal });
      return list(sandbox, linesOf(found, /\r?\n/), found, ctx.idempotencyKey, "No matches.");
    },
  });

export const globTool = (bench: Workbench) =>
  tool({
    name: "glob",
    description:
      "List files by a pattern such as src/**/*.ts. With no slash, it matches at any depth. Honours .gitignore.",
    input: inputOf<{ pattern: string }>(["pattern"], { pattern: { type: "string", minLength: 1 } }),
    readOnly: true,
    traits: bench.traits,
    subjects: async ({ pattern }, ctx) => bench.pathSubjects(parseGlob(pattern).base, "read", ctx),
    async run({ pattern }, ctx) {
      const sandbox = await bench.sandbox(ctx);
      const { base, matches } = parseGlob(pattern);
      if ((await sandbox.stat(base)).kind === "missing") return `No files match: there is no ${base}.`;
      const options = { signal: ctx.signal, maxBytes: MAX_LISTING_BYTES };
      const found = await sandbox.ripgrep([...WALK, "--files", "--null", "--", base], options);
      const root = resolve(bench.workspace, base);
      const files = linesOf(found, "\0")
        .filter((file) => matches(relative(root, resolve(bench.workspace, file))))
        .map((file) =>
          isAbsolute(file) && file.startsWith(`${bench.workspace}/`) ? relative(bench.workspace, file) : file,
        );
      return list(sandbox, files.sort(), found, ctx.idempotencyKey, "No files match.");
    },
  });

/** The folder to list, and a test for the paths below it. */
function parseGlob(pattern: string): { base: string; matches(path: string): boolean } {
  if (!pattern.includes("/")) return { base: ".", matches: picomatch(`**/${pattern}`, { dot: true }) };
  const { base, glob } = picomatch.scan(pattern, { unescape: true });
  // Folders such as `[id]` and `(shop)` are common, so their names match themselves too.
  const escaped = glob.replace(/[()]/g, "\\$&");
  return { base: base || ".", matches: glob ? picomatch([glob, escaped], { dot: true }) : () => true };
}

function linesOf({ code, stdout, stderr }: SearchResult, separator: string | RegExp): string[] {
  // Ripgrep also gives 2 for one unreadable file among many, which is no reason to fail the search.
  if (code === 2 && !stdout && !/Permission denied|No files were searched/.test(stderr)) {
    throw new PerdureError("search-failed", stderr.trim());
  }
  const complete = stdout.split(separator).slice(0, -1);
  return complete.map((line) => line.replace(/^\.\//, ""));
}

async function list(
  sandbox: Sandbox,
  lines: string[],
  found: SearchResult,
  key: string,
  none: string,
): Promise<string> {
  const stopped = found.truncated ? "\n[The search was stopped early. Narrow it.]" : "";
  if (lines.length <= SHOWN_LINES) return (lines.join("\n") || none) + stopped;
  const whole = await sandbox.save(key, `${lines.join("\n")}\n`);
  return `${lines.slice(0, SHOWN_LINES).join("\n")}\n[${SHOWN_LINES} of ${lines.length} lines. All are in ${whole} ]${stopped}`;
}
