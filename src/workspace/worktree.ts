import { existsSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { messageOf, PerdureError } from "../core/errors.ts";
import { git, lineOf } from "./git.ts";
import { repositoryOf } from "./ignore.ts";
import { copyIgnoredEssentials } from "./worktree-files.ts";

export interface Worktree {
  /** The folder in the worktree that matches the one it was made from. */
  workspace: string;
  branch: string;
}

/** Keeps a repository from starting a program: no hook, no monitor, and no fetch of a missing object. */
const NO_PROGRAMS_CONFIG = { "core.hooksPath": "/dev/null", "core.fsmonitor": "false", "submodule.recurse": "false" };

/**
 * Gives a session its own git worktree, at `<repository>.worktrees/<name>` on the branch `perdure/<name>`, starting
 * from the last commit. Asking again, even after a crash, gives the same one. A file that `isDenied` is not copied there.
 */
export async function worktreeFor(
  workspace: string,
  name: string,
  isDenied = (_path: string) => false,
): Promise<Worktree> {
  const refuse = (reason: string) => new PerdureError("invalid-worktree", `Cannot make a worktree: ${reason}`);
  if (!/^[\p{L}\p{M}\p{N}_-]+$/u.test(name)) throw refuse("its name may hold only letters, digits, - and _.");
  const root = realpathSync(workspace);
  const top = repositoryOf(root)?.top;
  if (!top) throw refuse(`${root} is not in a git repository. Run git init there, or leave out --worktree.`);
  const branch = `perdure/${name}`;
  if (top.endsWith(`.worktrees/${name}`)) return { workspace: root, branch };
  const path = join(`${top}.worktrees`, name);
  // The user's own settings say which repositories of other owners are safe.
  const env = { HOME: process.env.HOME, XDG_CONFIG_HOME: process.env.XDG_CONFIG_HOME, GIT_ALLOW_PROTOCOL: "none" };
  const run = async (cwd: string, args: string[], more: Record<string, string> = {}, accept?: number[]) => {
    try {
      return lineOf(await git(args, { cwd, env: { ...env, ...more }, config: NO_PROGRAMS_CONFIG, accept }));
    } catch (error) {
      throw error instanceof PerdureError && error.code === "git-failed" ? refuse(messageOf(error)) : error;
    }
  };
  const resolves = (revision: string) => run(top, ["rev-parse", "--verify", "--quiet", revision], {}, [1]);

  if (!existsSync(join(path, ".git"))) {
    if (!(await resolves("HEAD"))) throw refuse("the repository has no commit yet. Commit something first.");
    const target = (await resolves(`refs/heads/${branch}`)) ? [path, branch] : ["-b", branch, path, "HEAD"];
    await run(top, ["worktree", "add", "--no-checkout", ...target]);
  }
  async function checkOut(from: string, to: string): Promise<void> {
    const own = repositoryOf(to)?.gitDirectory ?? to;
    const unfinished = join(own, "perdure-unfinished");
    if (!existsSync(join(own, "index"))) {
      writeFileSync(unfinished, "");
      const keys = await run(to, ["config", "-z", "--name-only", "--get-regexp", "^filter\\."], {}, [1]);
      const variables = { GIT_WORK_TREE: to, ...emptyConfigVariables(keys.split("\0").filter(Boolean)) };
      await run(to, ["read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD"], variables);
    }
    if (!existsSync(unfinished)) return;
    // Each submodule that the user has checked out gets a worktree too, so nothing is fetched.
    const entries = await run(to, ["ls-files", "-z", "--stage"]);
    for (const [, commit = "", module = ""] of entries.matchAll(/(?:^|\0)160000 (\w+) 0\t([^\0]+)/g)) {
      const [source, target] = [join(from, module), join(to, module)];
      if (!existsSync(join(source, ".git"))) continue;
      if (!(await run(source, ["rev-parse", "--verify", "--quiet", `${commit}^{commit}`], {}, [1, 128]))) continue;
      if (!existsSync(join(target, ".git")))
        await run(source, ["worktree", "add", "--force", "--detach", "--no-checkout", target, commit]);
      await checkOut(source, target);
    }
    const ignored = await run(from, ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]);
    await copyIgnoredEssentials(from, to, ignored.split("\0"), isDenied);
    rmSync(unfinished);
  }

  await checkOut(top, path);
  const inner = join(path, relative(top, root));
  return { workspace: existsSync(inner) ? inner : path, branch };
}

/** Variables that empty these settings. Unlike `-c`, they can name a key that holds an equals sign. */
function emptyConfigVariables(keys: string[]): Record<string, string> {
  const pairs = keys.flatMap((key, position) => [
    [`GIT_CONFIG_KEY_${position}`, key],
    [`GIT_CONFIG_VALUE_${position}`, ""],
  ]);
  return { GIT_CONFIG_COUNT: String(keys.length), ...Object.fromEntries(pairs) };
}
