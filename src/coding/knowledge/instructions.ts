import { existsSync } from "node:fs";
import { basename, dirname, join, relative, resolve, sep } from "node:path";
import { messageOf } from "../../core/errors.ts";
import type { Extension, SessionContext } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { realPath } from "../../settings/paths.ts";
import type { Note } from "../../tools/extension.ts";
import { splitFrontMatter } from "./front-matter.ts";
import { findFiles, markdownIn, readGuarded } from "./guarded-read.ts";
import { type InstructionFile, importsOf } from "./imports.ts";
import { foldersDown, type KnowledgeLocations, locationsFor } from "./locations.ts";
import { noticeOnceEver, noticeOncePerSession, withRetractions } from "./notices.ts";

/** Only the first of these that exists in a folder is used. */
const MAIN_FILES = ["AGENTS.override.md", "AGENTS.md", "CLAUDE.md"];
/** The subfolders with instructions that the session has entered, relative to the workspace, which may move. */
const ENTERED = "instructions.entered";
/** Instructions in these folders belong to other projects. */
const THIRD_PARTY_FOLDERS = ["node_modules", "site-packages", ".git"];
const MAX_COMMAND_WORDS = 40;

interface InstructionSource {
  folder: string;
  /** The folder's name in the prompt. */
  label: string;
  /** Where the instructions apply, in words for the model. */
  appliesTo: string;
  isUsers?: true;
}

/** Adds each folder's instruction files to the prompt, from the most general to the most specific. */
export function instructions(locations: KnowledgeLocations): Extension {
  const notice = noticeOncePerSession();
  const hasInstructions = (folder: string) =>
    existsSync(folder) && findFiles(folder, ...MAIN_FILES).length + othersIn({ folder }, locations).length > 0;

  /** `included` has the real paths of the files that are in the prompt already, so that none appears twice. */
  async function notesFrom(source: InstructionSource, included: Set<string>, ctx: SessionContext): Promise<Note[]> {
    const { folder, label, appliesTo, isUsers = false } = source;
    const read = async (path: string): Promise<InstructionFile[]> => {
      try {
        const text = (
          await readGuarded(path, locations, (real) => isUsers || isWithin(locations.repository, real))
        ).trim();
        return text ? [{ path, text, isUsers }] : [];
      } catch (error) {
        notice(ctx, `Skipped the instructions in ${path}: ${messageOf(error)}.`);
        return [];
      }
    };
    const nameOf = (path: string) => (isWithin(folder, path) ? join(label, relative(folder, path)) : basename(path));
    const [main, ...shadowed] = (await Promise.all(findFiles(folder, ...MAIN_FILES).map(read))).flat();
    const others = (await Promise.all(othersIn(source, locations).map(read))).flat();
    const notes: Note[] = [];
    for (const file of main ? [main, ...others] : others) {
      const real = realPath(file.path);
      if (included.has(real)) continue;
      included.add(real);
      const { files, problems } = await importsOf({ ...file, path: real }, locationsFor(locations, ctx), included);
      for (const problem of problems) notice(ctx, problem);
      const foreign = locations.untrusted && [file, ...files].find(({ isUsers }) => !isUsers);
      if (foreign) ctx.addTaint({ untrusted: nameOf(foreign.path) });
      const { body, scope = appliesTo } = dirname(file.path) === folder ? { body: file.text } : await scoped(file.text);
      const heading = `Instructions from ${nameOf(file.path)}, for ${scope}. They replace any earlier version.`;
      const imported = files.map(({ path, text }) => `From ${nameOf(path)}, which they import:\n\n${text}`);
      const topic = `The instruction file ${file === main ? `in ${label}/` : nameOf(file.path)}`;
      notes.push({ topic, text: [heading, body, ...imported].join("\n\n") });
    }
    const unread = shadowed.filter(
      ({ path, text }) => !included.has(realPath(path)) && text !== main?.text && !/^@\S*AGENTS\.md$/.test(text),
    );
    await noticeOnceEver(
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
      const included = new Set<string>();
      for (const source of sourcesOf(locationsFor(locations, ctx), ctx.recall(ENTERED) ?? []))
        notes.push(...(await notesFrom(source, included, ctx)));
      return withRetractions(ctx, "instructions", notes);
    },
    async beforeStart({ input }, ctx) {
      const entered = ctx.recall<string[]>(ENTERED) ?? [];
      const found = subfoldersIn(input, locations.workspace).filter(
        (name) => !entered.includes(name) && hasInstructions(join(locations.workspace, name)),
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

/** The instruction files that apply beside a folder's main one. The user's `.claude` is a separate source. */
function othersIn(
  { folder, isUsers }: Pick<InstructionSource, "folder" | "isUsers">,
  { claudeHome }: KnowledgeLocations,
): string[] {
  if (isUsers) return folder === claudeHome ? markdownIn(join(folder, "rules")) : findFiles(folder, "CLAUDE.local.md");
  const claude = join(folder, ".claude");
  return [
    ...findFiles(claude, "CLAUDE.md"),
    ...markdownIn(join(claude, "rules")),
    ...findFiles(folder, "CLAUDE.local.md"),
  ];
}

function sourcesOf(locations: KnowledgeLocations, entered: string[]): InstructionSource[] {
  const { personal, home, userHome, claudeHome, codexHome, repository, workspace } = locations;
  const inProject = (folder: string, appliesTo: string) => ({
    folder,
    label: relative(workspace, folder) || ".",
    appliesTo,
  });
  const subfolders = entered.map((name) => resolve(workspace, name)).filter((folder) => isWithin(workspace, folder));
  const sources: InstructionSource[] = [
    { folder: codexHome, label: "~/.codex", appliesTo: "all of the user's work", isUsers: true },
    { folder: claudeHome, label: "~/.claude", appliesTo: "all of the user's work", isUsers: true },
    { folder: home, label: "$PERDURE_HOME", appliesTo: "all of the user's work", isUsers: true },
    { folder: userHome, label: "~", appliesTo: "all of the user's work", isUsers: true },
    ...foldersDown(repository, workspace).map((folder) => inProject(folder, "this project")),
    ...subfolders.map((folder) => inProject(folder, "that folder, where they outrank more general ones")),
  ];
  return sources
    .filter(({ folder }, index) => sources.findIndex((other) => other.folder === folder) === index)
    .filter(({ isUsers }) => personal || !isUsers);
}

/** The subfolders that lead to a call's `path`, or to any word of its `command`. Wrong guesses are harmless. */
function subfoldersIn(input: unknown, workspace: string): string[] {
  const { path, command } = (input ?? {}) as { path?: unknown; command?: unknown };
  const words = typeof command === "string" ? (command.match(/"[^"]*"|'[^']*'|[^\s;&|()<>='"]+/g) ?? []) : [];
  const paths = words.slice(0, MAX_COMMAND_WORDS).map((word) => word.replace(/^["']|["']$/g, ""));
  if (typeof path === "string") paths.push(path);
  const names = paths
    .filter(({ length }) => length < 1024)
    .flatMap((one) => foldersDown(workspace, realPath(resolve(workspace, one))).slice(1))
    .map((folder) => relative(workspace, folder));
  return [...new Set(names)].filter((name) => !name.split(sep).some((part) => THIRD_PARTY_FOLDERS.includes(part)));
}
