import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, sep } from "node:path";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import type { SessionContext } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { perdureHome } from "../../settings/home.ts";
import { realPath } from "../../settings/paths.ts";

export interface KnowledgeOptions {
  /** The current directory by default. */
  workspace?: string;
  /** `PERDURE_HOME` by default. */
  home?: string;
  /** The user's home directory. */
  userHome?: string;
  /** The patterns of the `read(...)` rules that deny. */
  denyRead?: readonly string[];
  /** The repository's files count as untrusted content, and taint a session that reads them. */
  untrusted?: boolean;
}

/** Where knowledge is looked for. Each path has its links resolved. */
export interface KnowledgeLocations extends Required<KnowledgeOptions> {
  /** The top of the git repository around the workspace, or else the workspace. */
  repository: string;
  /** Where Claude Code and Codex keep the user's own files. */
  claudeHome: string;
  codexHome: string;
  /** Whether the user's own files count, beside the repository's. */
  personal: boolean;
}

/** The locations for one session. A tenant's session gets none of the local user's personal files. */
export const locationsFor = (locations: KnowledgeLocations, ctx: SessionContext): KnowledgeLocations =>
  ctx.session.tenant === DEFAULT_TENANT ? locations : { ...locations, personal: false };

/** Where Codex, Claude Code and Perdure keep files of one kind. Of two with one name, the later wins. */
export function foldersFor(kind: "skills" | "agents" | "commands", locations: KnowledgeLocations) {
  const { personal, userHome, claudeHome, codexHome, repository, workspace } = locations;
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

export function resolveLocations(options: KnowledgeOptions, env = process.env): KnowledgeLocations {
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

/** From `top` down to `bottom`, with both. None, if `bottom` lies elsewhere. */
export function foldersDown(top: string, bottom: string): string[] {
  if (!isWithin(top, bottom)) return [];
  return top === bottom ? [top] : [...foldersDown(top, dirname(bottom)), bottom];
}
