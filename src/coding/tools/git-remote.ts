// Pushing and fetching need the user's own logins, which stay out of the sandbox. So after a question, that one git
// command runs outside, and whatever stands before or after it on the line runs inside.

import { execFile } from "node:child_process";
import { delimiter, join, resolve } from "node:path";
import { promisify } from "node:util";
import type { SessionContext } from "../../index.ts";
import type { Permission } from "../../policy/permission.ts";
import { literal } from "../../policy/wildcard.ts";
import { covers, parseDestination, parseHostPattern } from "../../sandbox/egress/hosts.ts";
import { type GitSetting, gitSettings } from "../../sandbox/layout/git.ts";
import { isUsers, settingOf } from "../../sandbox/layout/git-user.ts";
import { findProgram, inspect, trustedPath } from "../../sandbox/layout/machine.ts";
import { isWithin, realPath } from "../../sandbox/protocol/file-rules.ts";
import type { Command } from "../../sandbox/sandbox.ts";
import { isTainted } from "../hosts.ts";
import { whyOnlyLooking } from "../plan.ts";
import { DEFAULT_TENANT } from "../records.ts";
import type { Workbench } from "../workbench.ts";

export interface RemotePlan {
  before?: string;
  /** The git command, as it runs outside. */
  remote: Pick<Command, "command" | "environment">;
  after?: string;
  permission: Permission;
}

const LINE = /^\s*(?:(.+)&&\s*)?git +(push|fetch)((?: +[\w./:+@=-]+)*?)(?: +2>&1)?\s*(?:&&(.+))?$/s;
const ORDINARY =
  /^(-[uqvnpt]+|--(set-upstream|tags|follow-tags|quiet|verbose|dry-run|prune|atomic|porcelain|unshallow))$/;
const DESTRUCTIVE = /^(-[uqv]*[fd][uqv]*|--(force|force-with-lease(=.*)?|force-if-includes|delete|no-verify)|[+:].*)$/;
const URL_FORMS = /^((https?|ssh|git|file):\/\/|[\w.-]+(@[\w.-]+)?:(?!:|\/\/)|[^:]+$)/;
/** A repository's own settings that start no program. */
const INERT =
  /^(core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf|eol|worktree|hookspath|sparsecheckout\w*)|remote\..+\.(url|pushurl|fetch|gh-resolved)|remote\.pushdefault|push\.(default|autosetupremote|followtags)|(branch|user|submodule|pull|commit|rebase|extensions|color|lfs\.repositoryformatversion)(\..*)?)$/;

/** A part of the line that means the same in a shell of its own. */
function standsAlone(part = ""): boolean {
  const bare = part.replace(/\\.|'[^']*'|"(?:\\.|[^"\\])*"|\d?>&\d|&&/gs, " ");
  return !/['"`(){};&#\n]|<<|\|\||(^|\s)(cd|pushd|export|source|\.|set|\w+=\S*)(\s|$)/.test(bare);
}

/** Undefined for any other command, and for a remote that the sandbox can reach by itself. */
export async function planRemote(bench: Workbench, line: string, ctx: SessionContext): Promise<RemotePlan | undefined> {
  const { workspace, addedDirectories = [] } = bench.confinement.policy;
  const own = line.replace(/^\s*cd +(["']?)(.+?)\1 *&&/, (whole, _, path) =>
    bench.resolve(path) === workspace ? "" : whole,
  );
  const [, before, verb, words = "", after] = (line.length < 20_000 && LINE.exec(own.trimEnd())) || [];
  if (!verb || bench.mode !== "workspace-write" || ctx.session.tenant !== DEFAULT_TENANT || whyOnlyLooking(ctx)) return;
  const args = words.split(" ").filter(Boolean);
  const isKnown = (arg: string) => !arg.startsWith("-") || ORDINARY.test(arg) || DESTRUCTIVE.test(arg);
  if (!standsAlone(before) || !standsAlone(after) || !args.every(isKnown)) return;

  const roots = [workspace, ...addedDirectories];
  const git = findProgram("git", roots);
  // A command could change the settings of any other between this look and the run.
  const top = await (await bench.sandbox(ctx)).guardedRepository();
  if (!git || !top) return;
  const ask = (...query: string[]) =>
    promisify(execFile)(git, query, { cwd: workspace, timeout: 10_000 }).then(
      ({ stdout }) => stdout.trim(),
      () => "",
    );
  if ((await ask("rev-parse", "--show-toplevel")) !== top) return;
  const { settings, problem } = await gitSettings(git, workspace);
  const named = args.find((arg) => !arg.startsWith("-"));
  const name = named ?? defaultRemote(verb, await ask("symbolic-ref", "--short", "HEAD"), settings);
  const urls = await ask("remote", "get-url", ...(verb === "push" ? ["--push", "--all"] : []), "--", name);
  if (problem || !settingOf(settings, `remote.${name}.url`) || !URL_FORMS.test(urls) || urls.includes("\n")) return;
  const folder = /^file:|^[^:]+$/.test(urls) && realPath(resolve(top, urls.replace(/^file:\/\//, "")));
  if (folder ? roots.some((root) => isWithin(root, folder)) : worksInside(bench, verb, urls)) return;

  const url = folder || urls.replace(/(?<=^https?:\/\/)[^/]*@/, "");
  const hooks = resolve(workspace, await ask("rev-parse", "--git-path", "hooks"));
  const risks = [
    ...["reference-transaction", ...(verb === "push" ? ["pre-push"] : [])]
      .filter((hook) => inspect(join(hooks, hook)))
      .map((hook) => `Your ${hook} hook runs outside too, with any of the project's scripts that it calls.`),
    ...settings
      .filter((setting) => !isUsers(setting) && !INERT.test(setting.key))
      .map(({ key }) => `The repository's setting ${key.replace(/\/\/[^/]*@/, "//")} applies.`),
    ...(verb === "push" && args.some((arg) => DESTRUCTIVE.test(arg) || arg === "--prune")
      ? ["It may overwrite or delete what is there, or skip a check."]
      : []),
    ...(verb === "push" && isTainted(ctx)
      ? [`This session has read untrusted content (from ${ctx.taint.untrusted}).`]
      : []),
  ];
  const does = `It would ${verb === "push" ? "push to" : "fetch from"} ${url}, outside the sandbox and as you.`;
  const rules = risks.length === 0 ? [`git_${verb}(${literal(url)})`] : undefined;
  const options = ["--no-recurse-submodules", ...(verb === "fetch" ? ["--no-auto-gc"] : [])];
  // The remote is named, so that it is the one asked about even if the branch has changed by then.
  const command = ["git", verb, ...options, ...args, ...(named ? [] : [`'${name.replaceAll("'", "'\\''")}'`])].join(
    " ",
  );
  const remote = { command, environment: { PATH: trustedPath(roots).join(delimiter) } };
  return { before, remote, after, permission: { verdict: "ask", reason: [does, ...risks].join(" "), rules } };
}

function defaultRemote(verb: string, branch: string, settings: readonly GitSetting[]): string {
  const keys = [
    ...(verb === "push" ? [`branch.${branch}.pushremote`, "remote.pushdefault"] : []),
    `branch.${branch}.remote`,
  ];
  return keys.map((key) => settingOf(settings, key)?.value).find(Boolean) ?? "origin";
}

/** A host that the user has listed is reached through the proxy, unless that has no login for it. */
function worksInside({ confinement }: Workbench, verb: string, url: string): boolean {
  if (!/^https?:/.test(url) || !URL.canParse(url)) return false;
  const { host, protocol } = new URL(url);
  const destination = parseDestination(host, protocol === "http:" ? 80 : 443);
  const isIn = (entries: readonly string[]) =>
    entries.map(parseHostPattern).some((pattern) => pattern && destination && covers(pattern, destination));
  const hasLogin = isIn(confinement.credentials.map((credential) => credential.host));
  return hasLogin || (isIn(confinement.current().hosts) && (verb === "fetch" || protocol === "http:"));
}
