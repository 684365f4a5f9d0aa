import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  statSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { milliseconds } from "../../core/duration.ts";
import { messageOf, PerdureError } from "../../core/errors.ts";
import { parseSettingsText, readSettingsText } from "../../settings/file.ts";
import { list, object, refined, type Schema, scalar } from "../../settings/schema.ts";
import { Snapshots } from "../../workspace/snapshots.ts";
import type { GradeFunction, Grader } from "./graders.ts";

/** A task, and how to tell whether it was done. */
export interface Case {
  name: string;
  /** Several are sent in order, each as a turn. */
  prompt: string | string[];
  /** What each trial's workspace starts as: a folder, or a file that `perdure eval add` made. Empty by default. */
  workspace?: string;
  /** A shell command that prepares the workspace, such as `npm ci`. It is yours, so it runs outside the sandbox. */
  setup?: string;
  /** A trial passes if all of them say so. */
  graders: Grader[];
}

export const CASE_FILE = "case.json";

const text = scalar("some text", {}, (value) => (typeof value === "string" && value.trim() ? value : undefined));
const path = scalar("a path", {}, (value, { folder }) => {
  if (typeof value !== "string") return undefined;
  if (!existsSync(resolve(folder, value))) throw new Error(`${resolve(folder, value)} does not exist.`);
  return resolve(folder, value);
});
const nonEmpty = <T>(item: Schema<T>) =>
  refined(list(item), ({ length }) => (length ? undefined : "must not be empty"));
const prompt: Schema<string | string[]> = {
  schema: {},
  read: (node, place) => (node.type === "array" ? nonEmpty(text) : text).read(node, place),
};
const timeout = scalar("a duration", {}, (value) => milliseconds(value as string));
const grader = refined(object({ command: text, timeout, function: path, rubric: text }), ({ timeout: _, ...kinds }) =>
  Object.keys(kinds).length === 1 ? undefined : 'needs exactly one of "command", "function" and "rubric"',
);
const CASE = object({ prompt, workspace: path, setup: text, graders: nonEmpty(grader) });

/** Reads the cases at these paths. Each is a folder with a `case.json`, a folder of such folders, or a case's file. */
export async function loadCases(...paths: string[]): Promise<Case[]> {
  const files = [...new Set(paths.flatMap((given) => filesAt(resolve(given))))];
  return Promise.all(files.map(loadCase));
}

function filesAt(path: string): string[] {
  if (existsSync(path) && statSync(path).isFile()) return [path];
  const own = caseFilesIn(path);
  const files = own.length ? own : namesIn(path).flatMap((name) => caseFilesIn(join(path, name)));
  if (files.length) return files;
  throw invalid(`There is no ${CASE_FILE} in ${path} or its folders. To make one, run: perdure eval add <session>`);
}

const namesIn = (path: string) => (existsSync(path) && statSync(path).isDirectory() ? readdirSync(path).sort() : []);

/** A case saved as `Case.json` counts on the machine that it came from, so it must not be skipped on another. */
const isCaseFile = (name: string) => name.toLowerCase() === CASE_FILE;

function caseFilesIn(folder: string): string[] {
  return namesIn(folder)
    .filter(isCaseFile)
    .slice(-1)
    .map((name) => join(folder, name));
}

async function loadCase(file: string): Promise<Case> {
  const { prompt, graders, ...rest } = parseSettingsText(CASE, readSettingsText(file) ?? "", file, dirname(file)) ?? {};
  if (!prompt || !graders) throw invalid(`${file} needs a "prompt", and a list of "graders".`);
  const name = isCaseFile(basename(file)) ? basename(dirname(file)) : basename(file).replace(/\.json$/i, "");
  const loaded = graders.map(async (one) =>
    one.function ? { function: await loadFunction(one.function) } : (one as Grader),
  );
  return { name, prompt, ...rest, graders: await Promise.all(loaded) };
}

async function loadFunction(module: string): Promise<GradeFunction> {
  const exports = await import(pathToFileURL(module).href).catch((error) => {
    throw invalid(`The grader ${module} failed to load: ${messageOf(error)}. Fix it, then run the command again.`);
  });
  if (typeof exports.default === "function") return exports.default;
  throw invalid(`The grader ${module} exports no function by default. End it with: export default (trial) => ...`);
}

/** Makes `workspace` what the case says that it starts as, whatever was there. */
export async function resetWorkspace({ workspace: source }: Pick<Case, "workspace">, workspace: string): Promise<void> {
  rmSync(workspace, { recursive: true, force: true });
  mkdirSync(workspace, { recursive: true });
  if (!source) return;
  // A link that was made absolute would lead a trial back into the case, and so into every other trial.
  if (statSync(source).isDirectory())
    return cpSync(realpathSync(source), workspace, { recursive: true, verbatimSymlinks: true });
  const home = mkdtempSync(join(tmpdir(), "perdure-case-"));
  try {
    const snapshots = new Snapshots({ workspace, home });
    await snapshots.restore(await snapshots.unpack(readFileSync(source)));
  } finally {
    rmSync(home, { recursive: true, force: true });
  }
}

const invalid = (message: string) => new PerdureError("invalid-case", message);
