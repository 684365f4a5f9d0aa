import { basename, dirname, join, relative, resolve, sep } from "node:path";
import { messageOf } from "../../core/errors.ts";
import type { Extension, SessionContext } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import type { Note } from "../../tools/extension.ts";
import { splitFrontMatter } from "./front-matter.ts";
import { findFiles, markdownIn, readGuarded } from "./guarded-read.ts";
import { type InstructionFile, importsOf } from "./imports.ts";
import { foldersDown, type Places, placesFor, realPath } from "./places.ts";
import { noticeOnce, sayOnce, withRetractions } from "./telling.ts";

/** Of these, a folder gives only the first. */
const MAIN_FILES = ["AGENTS.override.md", "AGENTS.md", "CLAUDE.md"];
/** The subfolders with instructions that the session has entered, relative to the workspace, which may move. */
const ENTERED = "instructions.entered";
/** What lies in these was written for someone else's project. */
const FOREIGN = ["node_modules", "site-packages", ".git"];
const MAX_COMMAND_WORDS = 40;

interface Source {
  folder: string;
  /** The folder as the model is told it. */
  label: string;
  /** Where the instructions hold. */
  reach: string;
  isUsers?: true;
}

/** Gives the model each folder's instruction files, from the most general to the most particular. */
export function instructions(places: Places): Extension {
  const notice = noticeOnce();
  const hasInstructions = (folder: string) =>
    findFiles(folder, ...MAIN_FILES).length + othersIn({ folder }, places).length > 0;

  /** `given` has the real paths of the files that the model is given already, so that none is given twice. */
  async function notesFrom(source: Source, given: Set<string>, ctx: SessionContext): Promise<Note[]> {
    const { folder, label, reach, isUsers = false } = source;
    const read = async (path: string): Promise<InstructionFile[]> => {
      try {
        const text = (await readGuarded(path, places, (real) => isUsers || isWithin(places.repository, real))).trim();
        return text ? [{ path, text, isUsers }] : [];
      } catch (error) {
        notice(ctx, `Skipped the instructions in ${path}: ${messageOf(error)}.`);
        return [];
      }
    };
    const nameOf = (path: string) => (isWithin(folder, path) ? join(label, relative(folder, path)) : basename(path));
    const [main, ...passedOver] = (await Promise.all(findFiles(folder, ...MAIN_FILES).map(read))).flat();
    const others = (await Promise.all(othersIn(source, places).map(read))).flat();
    const notes: Note[] = [];
    for (const file of main ? [main, ...others] : others) {
      const real = realPath(file.path);
      if (given.has(real)) continue;
      given.add(real);
      const { files, problems } = await importsOf({ ...file, path: real }, placesFor(places, ctx), given);
      for (const problem of problems) notice(ctx, problem);
      const foreign = places.untrusted && [file, ...files].find(({ isUsers }) => !isUsers);
      if (foreign) ctx.addTaint({ untrusted: nameOf(foreign.path) });
      const { body, scope = reach } = dirname(file.path) === folder ? { body: file.text } : await scoped(file.text);
      const heading = `Instructions from ${nameOf(file.path)}, for ${scope}. They replace any earlier version.`;
      const imported = files.map(({ path, text }) => `From ${nameOf(path)}, which they import:\n\n${text}`);
      const topic = `The instruction file ${file === main ? `in ${label}/` : nameOf(file.path)}`;
      notes.push({ topic, text: [heading, body, ...imported].join("\n\n") });
    }
    const unread = passedOver.filter(
      ({ path, text }) => !given.has(realPath(path)) && text !== main?.text && !/^@\S*AGENTS\.md$/.test(text),
    );
    await sayOnce(
      ctx,
      unread.map(
        ({ path }) =>
          `${path} is not used, since ${basename(main?.path ?? "")} is there. To use both, add a line to that: @${basename(path)}`,
      ),
    );
    return notes;
  }

  return {
    async notes(ctx) {
      const notes: Note[] = [];
      const given = new Set<string>();
      for (const source of sourcesOf(placesFor(places, ctx), ctx.recall(ENTERED) ?? []))
        notes.push(...(await notesFrom(source, given, ctx)));
      return withRetractions(ctx, "instructions", notes);
    },
    async beforeStart({ input }, ctx) {
      const entered = ctx.recall<string[]>(ENTERED) ?? [];
      const found = subfoldersIn(input, places.workspace).filter(
        (name) => !entered.includes(name) && hasInstructions(join(places.workspace, name)),
      );
      if (found.length > 0) await ctx.remember(ENTERED, [...entered, ...found]);
    },
  };
}

/** A rule may name the files that it is for. */
async function scoped(text: string): Promise<{ body: string; scope?: string }> {
  const { fields, body } = await splitFrontMatter(text).catch(() => ({ fields: { paths: undefined }, body: text }));
  return { body, scope: fields.paths ? `files that match ${[fields.paths].flat().join(", ")}` : undefined };
}

/** The files that count beside a folder's main one. The user's `.claude` is a source of its own. */
function othersIn({ folder, isUsers }: Pick<Source, "folder" | "isUsers">, { claudeHome }: Places): string[] {
  if (isUsers) return folder === claudeHome ? markdownIn(join(folder, "rules")) : findFiles(folder, "CLAUDE.local.md");
  const claude = join(folder, ".claude");
  return [
    ...findFiles(claude, "CLAUDE.md"),
    ...markdownIn(join(claude, "rules")),
    ...findFiles(folder, "CLAUDE.local.md"),
  ];
}

function sourcesOf(places: Places, entered: string[]): Source[] {
  const { personal, home, userHome, claudeHome, codexHome, repository, workspace } = places;
  const inProject = (folder: string, reach: string) => ({ folder, label: relative(workspace, folder) || ".", reach });
  const subfolders = entered.map((name) => resolve(workspace, name)).filter((folder) => isWithin(workspace, folder));
  const sources: Source[] = [
    { folder: codexHome, label: "~/.codex", reach: "all of the user's work", isUsers: true },
    { folder: claudeHome, label: "~/.claude", reach: "all of the user's work", isUsers: true },
    { folder: home, label: "$PERDURE_HOME", reach: "all of the user's work", isUsers: true },
    { folder: userHome, label: "~", reach: "all of the user's work", isUsers: true },
    ...foldersDown(repository, workspace).map((folder) => inProject(folder, "this project")),
    ...subfolders.map((folder) => inProject(folder, "that folder, where they outrank more general ones")),
  ];
  return sources
    .filter(({ folder }, index) => sources.findIndex((other) => other.folder === folder) === index)
    .filter(({ isUsers }) => personal || !isUsers);
}

/** The subfolders on the way to a call's `path`, or to any word of its `command`. A wrong guess names no real one. */
function subfoldersIn(input: unknown, workspace: string): string[] {
  const { path, command } = (input ?? {}) as { path?: unknown; command?: unknown };
  const words = typeof command === "string" ? (command.match(/"[^"]*"|'[^']*'|[^\s;&|()<>='"]+/g) ?? []) : [];
  const paths = words.slice(0, MAX_COMMAND_WORDS).map((word) => word.replace(/^["']|["']$/g, ""));
  if (typeof path === "string") paths.push(path);
  const names = paths
    .filter(({ length }) => length < 1024)
    .flatMap((one) => foldersDown(workspace, realPath(resolve(workspace, one))).slice(1))
    .map((folder) => relative(workspace, folder));
  return [...new Set(names)].filter((name) => !name.split(sep).some((part) => FOREIGN.includes(part)));
}
