// Pushing and fetching need the user's credentials, which stay out of the sandbox. After approval those git commands
// run outside, and the rest of the command line runs inside.

import { execFile } from "node:child_process";
import { delimiter, join, resolve } from "node:path";
import { promisify } from "node:util";
import { shellQuote } from "../../core/shell-quote.ts";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import type { SessionContext } from "../../index.ts";
import type { Permission } from "../../policy/permission.ts";
import { strictest } from "../../policy/rules.ts";
import { escapePattern } from "../../policy/wildcard.ts";
import { parseDestination } from "../../sandbox/egress/hosts.ts";
import { type GitSetting, gitSettings } from "../../sandbox/layout/git.ts";
import { isUsers, settingOf } from "../../sandbox/layout/git-user.ts";
import { findProgram, inspect, trustedPath } from "../../sandbox/layout/machine.ts";
import { isWithin, realPath } from "../../sandbox/protocol/file-rules.ts";
import type { Command } from "../../sandbox/sandbox.ts";
import type { CodingContext } from "../coding-context.ts";
import { isTainted } from "../host-approvals.ts";
import { matchesAny } from "../network.ts";
import { readOnlyReason } from "../plan.ts";
import type { ShellStep } from "./shell-steps.ts";

interface RemoteCommand {
  /** The git command, as it runs outside. */
  outside: Pick<Command, "command" | "environment">;
  /** The second half of a pull, which runs filters and hooks, and so runs inside. */
  inside?: string;
  permission: Permission;
}

export interface RemotePlan {
  steps: (ShellStep & { remote?: RemoteCommand })[];
  permission: Permission;
}

/** A filter that only shortens the output is dropped, since nothing but git may run outside. */
const REMOTE =
  /^git +(push|fetch|pull)((?: +[\w./:+@=-]+)*?)(?: +2>&1)?(?: *\| *(?:cat|(?:head|tail)(?: +-n)?(?: *-?\d+)?))?$/;
const PULL_OPTION = /^(-[rq]|--(rebase|no-rebase|ff-only|no-ff|ff|no-edit|autostash|quiet))$/;
const ORDINARY_OPTION =
  /^(-[uqvnpt]+|--(set-upstream|tags|follow-tags|quiet|verbose|dry-run|prune|atomic|porcelain|unshallow))$/;
const DESTRUCTIVE_OPTION =
  /^(-[uqv]*[fd][uqv]*|--(force|force-with-lease(=.*)?|force-if-includes|delete|no-verify)|[+:].*)$/;
const URL_FORMS = /^((https?|ssh|git|file):\/\/|[\w.-]+(@[\w.-]+)?:(?!:|\/\/)|[^:]+$)/;
/** A repository's own settings that start no program. */
const HARMLESS_SETTINGS =
  /^(core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf|eol|worktree|hookspath|sparsecheckout\w*)|remote\..+\.(url|pushurl|fetch|gh-resolved)|remote\.pushdefault|push\.(default|autosetupremote|followtags)|(branch|user|submodule|pull|commit|rebase|extensions|color|lfs\.repositoryformatversion)(\..*)?)$/;

/** Undefined for a line with no such command, or only for remotes that the sandbox can reach by itself. */
export async function planRemote(
  coding: CodingContext,
  line: string,
  ctx: SessionContext,
): Promise<RemotePlan | undefined> {
  if (line.length > 20_000 || !/\bgit +(push|fetch|pull)\b/.test(line)) return;
  if (coding.mode !== "workspace-write" || ctx.session.tenant !== DEFAULT_TENANT || readOnlyReason(ctx)) return;
  const own = line.replace(/^\s*cd +(["']?)(.+?)\1 *&&/, (whole, _, path) =>
    coding.resolve(path) === coding.confinement.policy.workspace ? "" : whole,
  );
  const { stepsOf } = await import("./shell-steps.ts");
  const steps: RemotePlan["steps"] = stepsOf(own) ?? [];
  for (const step of steps) step.remote = await remoteOf(coding, step.command, ctx);
  const asks = steps.flatMap(({ remote }) => remote?.permission ?? []);
  return asks.length > 0 ? { steps, permission: strictest(asks) } : undefined;
}

export async function remoteOf(
  coding: CodingContext,
  text: string,
  ctx: SessionContext,
): Promise<RemoteCommand | undefined> {
  const { workspace, addedDirectories = [] } = coding.confinement.policy;
  const [, asked, words = ""] = REMOTE.exec(text) ?? [];
  if (!asked) return;
  const verb = asked === "pull" ? "fetch" : asked;
  const given = words.split(" ").filter(Boolean);
  const pullOptions = given.filter((arg) => asked === "pull" && PULL_OPTION.test(arg));
  const isAll = verb === "fetch" && given.includes("--all");
  const args = given.filter((arg) => !pullOptions.includes(arg) && !(isAll && arg === "--all"));
  if (!args.every((arg) => !arg.startsWith("-") || ORDINARY_OPTION.test(arg) || DESTRUCTIVE_OPTION.test(arg))) return;

  const roots = [workspace, ...addedDirectories];
  const git = findProgram("git", roots);
  // Only a guarded repository is safe: a command could change any other's config between this check and the run.
  const top = await (await coding.sandbox(ctx)).guardedRepository();
  if (!git || !top) return;
  const gitOutput = (...query: string[]) =>
    promisify(execFile)(git, query, { cwd: workspace, timeout: 10_000 }).then(
      ({ stdout }) => stdout.trim(),
      () => "",
    );
  if ((await gitOutput("rev-parse", "--show-toplevel")) !== top) return;
  const { settings, problem } = await gitSettings(git, workspace);
  const [named, ...refs] = args.filter((arg) => !arg.startsWith("-"));
  const usual = defaultRemote(verb, await gitOutput("symbolic-ref", "--short", "HEAD"), settings);
  const name = named ?? usual;
  if (isAll && (await gitOutput("remote")) !== name) return;
  const isOneBranch = refs.length === 0 ? name === usual : refs.length === 1 && !/[+:]/.test(refs.join());
  if (asked === "pull" && !isOneBranch) return;
  const urls = await gitOutput("remote", "get-url", ...(verb === "push" ? ["--push", "--all"] : []), "--", name);
  if (problem || !settingOf(settings, `remote.${name}.url`) || !URL_FORMS.test(urls) || urls.includes("\n")) return;
  const folder = /^file:|^[^:]+$/.test(urls) && realPath(resolve(top, urls.replace(/^file:\/\//, "")));
  if (folder ? roots.some((root) => isWithin(root, folder)) : worksInside(coding, verb, urls)) return;

  const url = folder || urls.replace(/(?<=^https?:\/\/)[^/]*@/, "");
  const hooks = resolve(workspace, await gitOutput("rev-parse", "--git-path", "hooks"));
  const risks = [
    ...["reference-transaction", ...(verb === "push" ? ["pre-push"] : [])]
      .filter((hook) => inspect(join(hooks, hook)))
      .map((hook) => `Your ${hook} hook runs outside too, with any of the project's scripts that it calls.`),
    ...settings
      .filter((setting) => !isUsers(setting) && !HARMLESS_SETTINGS.test(setting.key))
      .map(({ key }) => `The repository's setting ${key.replace(/\/\/[^/]*@/, "//")} applies.`),
    ...(verb === "push" && args.some((arg) => DESTRUCTIVE_OPTION.test(arg) || arg === "--prune")
      ? ["It may overwrite or delete what is there, or skip a check."]
      : []),
    ...(verb === "push" && isTainted(ctx)
      ? [`This session has read untrusted content (from ${ctx.taint.untrusted}).`]
      : []),
  ];
  const does = `It would ${verb === "push" ? "push to" : "fetch from"} ${url}, outside the sandbox and as you.`;
  const sandboxRules = [`git_${verb}(${escapePattern(url)})`];
  const rules = risks.length === 0 ? sandboxRules : undefined;
  const options = ["--no-recurse-submodules", ...(verb === "fetch" ? ["--no-auto-gc"] : [])];
  // The remote is named, so that it is the one asked about even if the branch has changed by then.
  const remote = named ? [] : [shellQuote(name)];
  const command = ["git", verb, ...options, ...args, ...remote].join(" ");
  return {
    outside: { command, environment: { PATH: trustedPath(roots).join(delimiter) } },
    inside: asked === "pull" ? restOfPull(pullOptions, refs[0] && `${name}/${refs[0]}`, settings) : undefined,
    permission: { verdict: "ask", reason: [does, ...risks].join(" "), rules, sandboxRules },
  };
}

/** The second half of a pull. A local `git pull --rebase` would miss the fork point, and restore dropped commits. */
function restOfPull(options: string[], branch: string | undefined, settings: readonly GitSetting[]): string {
  const has = (...some: string[]) => some.some((option) => options.includes(option));
  const byDefault = settingOf(settings, "pull.rebase")?.value === "true" && !has("--no-rebase");
  const from = branch ? `refs/remotes/${branch}` : '"$from"';
  const join =
    (byDefault || has("-r", "--rebase")) && !has("--ff-only")
      ? `git rebase --fork-point ${has("--autostash") ? "--autostash " : ""}${from}`
      : ["git pull", ...options, ".", from].join(" ");
  return branch ? join : `from=$(git rev-parse --symbolic-full-name @{upstream}) && ${join}`;
}

function defaultRemote(verb: string, branch: string, settings: readonly GitSetting[]): string {
  const keys = [
    ...(verb === "push" ? [`branch.${branch}.pushremote`, "remote.pushdefault"] : []),
    `branch.${branch}.remote`,
  ];
  return keys.map((key) => settingOf(settings, key)?.value).find(Boolean) ?? "origin";
}

/** A host that the user has listed is reached through the proxy, unless that has no login for it. */
function worksInside({ confinement }: CodingContext, verb: string, url: string): boolean {
  if (!/^https?:/.test(url) || !URL.canParse(url)) return false;
  const { host, protocol } = new URL(url);
  const destination = parseDestination(host, protocol === "http:" ? 80 : 443);
  const isIn = (entries: readonly string[]) => destination !== undefined && matchesAny(entries, destination);
  const hasLogin = isIn(confinement.credentials.map((credential) => credential.host));
  return hasLogin || (isIn(confinement.current().hosts) && (verb === "fetch" || protocol === "http:"));
}
