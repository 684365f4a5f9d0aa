import { execFile } from "node:child_process";
import { homedir } from "node:os";
import { promisify } from "node:util";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import type { Extension } from "../index.ts";
import { repositoryOf } from "../sandbox/layout/git.ts";
import { findProgram } from "../sandbox/layout/machine.ts";
import type { CodingContext } from "./coding-context.ts";

const GIT = "git-state";
/** Short, so that a huge tree does not delay the first request. */
const GIT_TIMEOUT_MS = 1000;

/** Tells the model the branch and status once, since a note after every edit would fill the prompt. */
export const gitState = ({ confinement: { policy } }: CodingContext): Extension => ({
  async notes(ctx) {
    if (ctx.parent || ctx.session.tenant !== DEFAULT_TENANT || policy.tier?.kind === "ssh") return [];
    let state = ctx.recall<string>(GIT);
    if (state === undefined && !ctx.steps && repositoryOf(policy.workspace, homedir())) {
      const git = findProgram("git", [policy.workspace, ...(policy.addedDirectories ?? [])]);
      state = git ? await statusOf(git, policy.workspace).then(describe, () => "") : "";
      void ctx.remember(GIT, state);
    }
    return state ? [{ topic: GIT, text: `Git, when this session began: ${state}.` }] : [];
  },
});

/** Runs outside the sandbox, to avoid starting one, so it disables every way for a repository to run a program. */
async function statusOf(git: string, cwd: string): Promise<string> {
  const env = { HOME: homedir(), GIT_OPTIONAL_LOCKS: "0", GIT_ALLOW_PROTOCOL: "" };
  const run = async (...args: string[]) =>
    (await promisify(execFile)(git, args, { cwd, env, timeout: GIT_TIMEOUT_MS, maxBuffer: 2 ** 24 })).stdout;
  const keys = (await run("config", "--list", "--name-only", "-z")).split("\0");
  const programs = [...keys.filter((key) => key.startsWith("filter.")), "core.fsmonitor"];
  if (programs.some((key) => /[=\uFFFD]/.test(key))) throw new Error("A filter's name cannot be given to -c.");
  const overrides = programs.flatMap((key) => ["-c", `${key}=`]);
  return run(...overrides, "status", "--porcelain=v2", "--branch", "--no-renames", "--ignore-submodules=all");
}

/** Returns counts but no file names, since a name may be hidden by a rule or written by an attacker. */
function describe(status: string): string {
  const field = (name: string) => new RegExp(`^# branch\\.${name} (.{1,100})`, "m").exec(status)?.[1];
  const [ahead, behind] = field("ab")?.match(/\d+/g)?.map(Number) ?? [];
  const kinds = { staged: /^1 [^.]/gm, modified: /^1 .[^.]/gm, "in conflict": /^u /gm, untracked: /^\? /gm };
  const counts = Object.entries(kinds).flatMap(([kind, lines]) => {
    const count = status.match(lines)?.length;
    return count ? `${count} ${kind}` : [];
  });
  return [
    field("head") === "(detached)" ? `detached at ${field("oid")?.slice(0, 8)}` : `on branch ${field("head")}`,
    field("oid") === "(initial)" && "no commits yet",
    (ahead || behind) && `${ahead} ahead of ${field("upstream")} and ${behind} behind`,
    counts.length ? `files: ${counts.join(", ")}` : "the tree is clean",
  ]
    .filter(Boolean)
    .join("; ");
}
