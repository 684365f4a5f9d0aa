import { basename, join, relative, resolve, sep } from "node:path";
import { messageOf } from "../../core/errors.ts";
import type { Extension, SessionContext } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import type { Note } from "../../tools/extension.ts";
import { findFiles, readGuarded } from "./guarded-read.ts";
import { foldersDown, type Places, placesFor, realPath } from "./places.ts";
import { noticeOnce, withRetractions } from "./telling.ts";

const FILES = ["AGENTS.md", "CLAUDE.md"];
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

/** Gives the model each folder's `AGENTS.md`, or else its `CLAUDE.md`, from the most general to the most particular. */
export function instructions(places: Places): Extension {
  const notice = noticeOnce();

  async function noteFrom({ folder, label, reach, isUsers }: Source, ctx: SessionContext): Promise<Note[]> {
    for (const path of findFiles(folder, ...FILES)) {
      try {
        const text = (await readGuarded(path, places, (real) => isUsers ?? isWithin(places.repository, real))).trim();
        if (!text) continue;
        if (places.untrusted && !isUsers) ctx.addTaint({ untrusted: join(label, basename(path)) });
        const heading = `Instructions from ${join(label, basename(path))}, for ${reach}. They replace any earlier version.`;
        return [{ topic: `The instruction file in ${label}/`, text: `${heading}\n\n${text}` }];
      } catch (error) {
        notice(ctx, `Skipped the instructions in ${path}: ${messageOf(error)}.`);
      }
    }
    return [];
  }

  return {
    async notes(ctx) {
      const notes: Note[] = [];
      for (const source of sourcesOf(placesFor(places, ctx), ctx.recall(ENTERED) ?? []))
        notes.push(...(await noteFrom(source, ctx)));
      return withRetractions(ctx, "instructions", notes);
    },
    async beforeStart({ input }, ctx) {
      const entered = ctx.recall<string[]>(ENTERED) ?? [];
      const found = subfoldersIn(input, places.workspace).filter(
        (name) => !entered.includes(name) && findFiles(join(places.workspace, name), ...FILES).length > 0,
      );
      if (found.length > 0) await ctx.remember(ENTERED, [...entered, ...found]);
    },
  };
}

function sourcesOf({ personal, home, userHome, repository, workspace }: Places, entered: string[]): Source[] {
  const inProject = (folder: string, reach: string) => ({ folder, label: relative(workspace, folder) || ".", reach });
  const subfolders = entered.map((name) => resolve(workspace, name)).filter((folder) => isWithin(workspace, folder));
  const sources: Source[] = [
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
