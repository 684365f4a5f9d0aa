import { existsSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve, sep } from "node:path";
import type { SessionContext } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { perdureHome } from "../../settings/load.ts";
import { DEFAULT_TENANT } from "../records.ts";

export interface PlaceOptions {
  /** The current directory by default. */
  workspace?: string;
  /** `PERDURE_HOME` by default. */
  home?: string;
  /** The user's home directory. */
  userHome?: string;
  /** The patterns of the `read(...)` rules that deny. */
  denyRead?: readonly string[];
  /** The repository's words count as untrusted content, and taint a session that is given them. */
  untrusted?: boolean;
}

/** Where knowledge is looked for. Each path has its links resolved. */
export interface Places extends Required<PlaceOptions> {
  /** The top of the git repository around the workspace, or else the workspace. */
  repository: string;
  /** Where Claude Code and Codex keep the user's own files. */
  claudeHome: string;
  codexHome: string;
  /** Whether the user's own files count, beside the repository's. */
  personal: boolean;
}

/** The places as one session may know them. A tenant is not the user whose files these are. */
export const placesFor = (places: Places, ctx: SessionContext): Places =>
  ctx.session.tenant === DEFAULT_TENANT ? places : { ...places, personal: false };

/** Where Codex, Claude Code and Perdure keep files of one kind. Of two with one name, the later wins. */
export function foldersFor(kind: "skills" | "agents" | "commands", places: Places) {
  const { personal, userHome, claudeHome, codexHome, repository, workspace } = places;
  const within = (codex: string, claude: string, top: string) => [
    join(codex, kind === "commands" ? "prompts" : kind),
    join(claude, kind),
    join(top, ".agents", kind),
  ];
  const project = foldersDown(repository, workspace).filter((top) => top !== userHome);
  return [
    ...(personal ? within(codexHome, claudeHome, userHome) : []).map((folder) => ({ folder, isUsers: true })),
    ...project
      .flatMap((top) => within(join(top, ".codex"), join(top, ".claude"), top))
      .map((folder) => ({ folder, isUsers: false })),
  ];
}

export function placesOf(options: PlaceOptions, env = process.env): Places {
  const workspace = realPath(options.workspace ?? ".");
  const userHome = realPath(options.userHome ?? homedir());
  // A home directory that is itself a repository holds settings, and is not the project of all that lies under it.
  const repository = foldersDown(sep, workspace).findLast(
    (folder) => folder !== userHome && existsSync(join(folder, ".git")),
  );
  const home = realPath(options.home ?? perdureHome());
  const { denyRead = [], untrusted = false } = options;
  return {
    workspace,
    repository: repository ?? workspace,
    home,
    userHome,
    denyRead,
    untrusted,
    claudeHome: realPath(env.CLAUDE_CONFIG_DIR || join(userHome, ".claude")),
    codexHome: realPath(env.CODEX_HOME || join(userHome, ".codex")),
    personal: true,
  };
}

/** With links resolved, if the path exists. */
export function realPath(path: string): string {
  try {
    return realpathSync.native(path);
  } catch {
    return resolve(path);
  }
}

/** From `top` down to `bottom`, with both. None, if `bottom` lies elsewhere. */
export function foldersDown(top: string, bottom: string): string[] {
  if (!isWithin(top, bottom)) return [];
  return top === bottom ? [top] : [...foldersDown(top, dirname(bottom)), bottom];
}
