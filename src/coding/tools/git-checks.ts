// Detects git commands that would skip the user's hooks or signing, so that the user is asked first.

import { homedir } from "node:os";
import { basename } from "node:path";
import { shellParts } from "../../policy/shell.ts";
import { fromSubcommand, programOf } from "../../policy/wrappers.ts";
import { gitSettings, repositoryOf } from "../../sandbox/layout/git.ts";
import { anonymous, hooksOf, settingOf } from "../../sandbox/layout/git-user.ts";
import { findProgram } from "../../sandbox/layout/machine.ts";
import type { Confinement } from "../confinement.ts";

const COMMITS = /^(commit|merge|rebase|cherry-pick|revert|am|pull|push|tag)$/;
/** An option that takes the next word, such as a message, which may say anything. */
const TAKES_TEXT = /^(-[a-z]*[mF]|--message|--file)$/;

/** Whether a command's git calls would turn off hooks or signing. */
function switchedOff(command: string): { hooks: boolean; signing: boolean } {
  const off = { hooks: false, signing: false };
  const runs = shellParts(command).filter((part) => part.kind === "run");
  const variables = runs.flatMap(({ assignments, words }) => (words[0]?.text === "export" ? words : assignments));
  for (const { words } of runs) {
    const [name, ...rest] = words;
    if (!name || programOf(name) !== "git") continue;
    const [action = "", ...after] = fromSubcommand("git", rest).map(({ text }) => text);
    if (!COMMITS.test(action)) continue;
    const options = after.filter((_, at) => !TAKES_TEXT.test(after[at - 1] ?? ""));
    const has = (option: RegExp) => options.some((word) => option.test(word));
    const overrides = [...variables, ...rest.slice(0, -1 - after.length)].map(({ text }) => text).join("\n");
    const hidesSettings = /^GIT_CONFIG_(NO)?SYSTEM=/m.test(overrides);
    off.hooks ||= hidesSettings || /core\.hookspath|^((HUSKY|LEFTHOOK)=(0|false)$|SKIP=)/im.test(overrides);
    off.hooks ||= has(/^--no-veri(fy?)?$/) || (action === "commit" && has(/^-[aeiopqsvz]*n/));
    off.signing ||= hidesSettings || /\.gpgsign(?!=(true|yes|on|1)$)/im.test(overrides) || has(/^--no-(gpg|sign$)/);
  }
  return off;
}

/** Names the hooks or signing that a command would skip, if the user has them set up. */
export async function skippedChecks(command: string, policy: Confinement["policy"]): Promise<string | undefined> {
  const off = switchedOff(command);
  if (!off.hooks && !off.signing) return undefined;
  const roots = [policy.workspace, ...(policy.addedDirectories ?? [])];
  const home = homedir();
  for (const root of roots) {
    const repository = repositoryOf(root, home);
    const found = await gitSettings(findProgram("git", roots), repository?.top ?? root);
    const settings = policy.anonymous ? anonymous(found.settings) : found.settings;
    const hooks = off.hooks ? hooksOf({ repository, settings }, home).map((path) => basename(path)) : [];
    const signs = ["commit", "tag"].some((kind) =>
      /^(true|yes|on|1)$/i.test(settingOf(settings, `${kind}.gpgsign`)?.value ?? ""),
    );
    const skipped = [hooks.length > 0 && `git hooks (${hooks.join(", ")})`, off.signing && signs && "signing"];
    if (skipped.some(Boolean)) return skipped.filter(Boolean).join(" and ");
  }
  return undefined;
}
