// The parts of the user's git set-up that go inside, so that a commit there matches one of theirs, or fails with the cause.

import { basename, dirname, join, resolve } from "node:path";
import { stampAt } from "../../settings/paths.ts";
import { linkTarget, realPath } from "../protocol/file-rules.ts";
import type { GitSetup } from "../protocol/methods.ts";
import type { GitSetting, Repository } from "./git.ts";
import { entriesOf, isProgram, smallText } from "./machine.ts";

/** What decides the content of a commit. The rest may hold tokens, or name programs that need a terminal. */
const CARRIED =
  /^(user|author|committer|filter|commit|tag|gpg|merge|rebase|pull|apply|am|rerere|trailer|i18n|notes|hooks?|secrets)\.|^init\.defaultbranch$|^core\.(autocrlf|eol|safecrlf|whitespace|hookspath|commentchar|checkroundtripencoding)$|^lfs\.extension\./;
/** Files that are not inside, and the programs that sign. */
const LEFT_OUT = /^commit\.template$|^gpg\.(\w+\.)?program$/;
const HOLDS_SECRET =
  /:\/\/[^/\s@]+@|(pass(word|phrase|wd)?|token|secret|api[-_]?key)(=|:|\s+pass:)\S|--(password|token)\s/i;
const HOOK = /^((pre|post)-[a-z-]+|(applypatch|commit|prepare-commit)-msg|reference-transaction)$/;

/** A repository, or a folder outside any, with git's settings as they apply there. */
export interface GitPlace {
  repository?: Repository;
  settings: GitSetting[];
  /** Why they cannot be read. */
  problem?: string;
}

export const isUsers = ({ scope }: GitSetting) => scope !== "local" && scope !== "worktree";
export const settingOf = (settings: readonly GitSetting[], name: string) =>
  settings.findLast(({ key }) => key === name);
export const expandHome = (path: string, home: string) => path.replace(/^(~|\$HOME)(?=\/)/, () => home);

/** The files and folders whose change means that the settings must be read again. */
function gitSources(places: readonly GitPlace[], home: string, env: NodeJS.ProcessEnv): string[] {
  const own = [env.GIT_CONFIG_GLOBAL ?? join(home, ".gitconfig"), join(gitHome(home, env), "config")];
  return places.flatMap((place) => [
    ...own,
    ...place.settings.flatMap(({ file }) => (file ? resolve(place.repository?.top ?? "/", file) : [])),
    ...(["excludesfile", "attributesfile"] as const).map((key) => usersFile(place.settings, key, home, env)),
    ...(place.repository ? [hooksFolder(place, home)] : []),
  ]);
}

/** Drops the user's settings. Git needs an identity to commit, and a repository's own still overrides this one. */
export const anonymous = (settings: readonly GitSetting[]): GitSetting[] => [
  { scope: "global", file: undefined, key: "user.name", value: "Agent" },
  { scope: "global", file: undefined, key: "user.email", value: "agent@localhost" },
  // The machine's filters, such as LFS, say nothing of the user.
  ...settings.filter((setting) => !isUsers(setting) || (setting.scope === "system" && /^filter\./.test(setting.key))),
];

/** Changes whenever the user's set-up does. */
export function gitStamp(places: readonly GitPlace[], home: string, env: NodeJS.ProcessEnv): string {
  return [...new Set(gitSources(places, home, env))].map(stampAt).join();
}

/** Why commits must be refused inside, if git there would silently skip a hook or a setting. */
export function gitRefusal(places: readonly GitPlace[], home: string, isVisible: (path: string) => boolean) {
  const problem = places.find(({ problem }) => problem)?.problem;
  if (problem) return `The user's git settings cannot be read: ${problem}`;
  const hook = places.flatMap((place) => hooksOf(place, home)).find((path) => !isVisible(realPath(path)));
  return hook && `The user's git hook ${hook} is out of the sandbox's reach. Ask to run this command outside.`;
}

function hooksFolder({ repository, settings }: GitPlace, home: string): string {
  const named = settingOf(settings, "core.hookspath")?.value;
  return named ? resolve(repository?.top ?? "/", expandHome(named, home)) : join(repository?.data ?? "/", "hooks");
}

/** The hooks that git would run. It skips one that it cannot find, and says nothing. */
export const hooksOf = (place: GitPlace, home: string) =>
  entriesOf(hooksFolder(place, home)).filter((path) => HOOK.test(basename(path)) && isProgram(path));

/** The hooks and filters to show read-only. A repository's own settings can bring in only a file that is named as a hook. */
export function gitPrograms(place: GitPlace, home: string): string[] {
  const folder = hooksFolder(place, home);
  const named = settingOf(place.settings, "core.hookspath");
  const byUser = named !== undefined && isUsers(named) && /^[/~]/.test(named.value);
  const hooks = hooksOf(place, home)
    .filter((path) => byUser || HOOK.test(basename(realPath(path)).replace(/\.\w+$/, "")))
    .flatMap((path) => [path, resolve(realPath(dirname(path)), linkTarget(path) ?? basename(path))]);
  const filters = place.settings
    .filter((setting) => isUsers(setting) && /^filter\./.test(setting.key))
    .map(({ value }) => expandHome(/^["']?([^\s"']*)/.exec(value)?.[1] ?? "", home))
    .filter((path) => path.startsWith("/") && isProgram(path));
  return [...(byUser && /hook/i.test(basename(folder)) ? [folder] : []), ...hooks, ...filters];
}

/** The first place is the workspace. */
export function gitInside(places: readonly GitPlace[], home: string, env: NodeJS.ProcessEnv): GitSetup {
  const [first, ...others] = places;
  const settings = first?.settings ?? [];
  const filters = places.flatMap(({ settings }) =>
    settings.flatMap(({ key, value }) => (value && /^(filter\..+)\.(clean|process)$/.exec(key)?.[1]) || []),
  );
  const text = (key: "excludesfile" | "attributesfile") =>
    smallText(realPath(usersFile(settings, key, home, env))) ?? "";
  return {
    settings: [
      ["safe.directory", "*"],
      // A required filter needs both halves.
      ...filters.map((filter): [string, string] => [`${filter}.smudge`, "cat"]),
      ...carried(settings, home),
    ],
    repositories: others.flatMap(({ repository, settings }) =>
      repository ? { folder: repository.data, settings: carried(settings, home) } : [],
    ),
    // Git takes a file as it is when a filter that is not required fails.
    forced: [...new Set(filters)].map((filter) => [`${filter}.required`, "true"]),
    ignore: text("excludesfile"),
    attributes: text("attributesfile"),
  };
}

function carried(settings: readonly GitSetting[], home: string): [string, string][] {
  return settings
    .filter((setting) => isUsers(setting) && CARRIED.test(setting.key) && !LEFT_OUT.test(setting.key))
    .flatMap(({ key, value }): [string, string][] => {
      if (key === "core.hookspath") return [[key, expandHome(value, home)]];
      if (!HOLDS_SECRET.test(`${key}=${value}`) || key.startsWith("secrets.")) return [[key, value]];
      const refusal =
        "echo 'This git setting of the user holds a secret, so it works only outside the sandbox.' >&2; false";
      return /\.(clean|smudge|process|driver|command)$/.test(key) ? [[key, refusal]] : [];
    });
}

const gitHome = (home: string, env: NodeJS.ProcessEnv) => join(env.XDG_CONFIG_HOME || join(home, ".config"), "git");

/** A repository's own settings must not choose a file for the host to read. */
function usersFile(
  settings: readonly GitSetting[],
  key: "excludesfile" | "attributesfile",
  home: string,
  env: NodeJS.ProcessEnv,
) {
  const named = settingOf(settings.filter(isUsers), `core.${key}`)?.value;
  return named
    ? resolve(home, expandHome(named, home))
    : join(gitHome(home, env), key === "excludesfile" ? "ignore" : "attributes");
}
