import { homedir } from "node:os";
import { patternsOf } from "../../sandbox/layout/denials.ts";
import { besideStore, HOME_SECRETS } from "../../sandbox/layout/machine.ts";
import { isWithin, matcher, realPath } from "../../sandbox/protocol/file-rules.ts";
import type { SnapshotLocation } from "./timeline.ts";

/** Whether the sandbox hides a file from the agent, given its absolute path. */
export function hiddenIn({
  workspace,
  denyRead = [],
  protectedPaths = [],
}: SnapshotLocation): (path: string) => boolean {
  const root = realPath(workspace);
  const globs = [...denyRead, ...HOME_SECRETS.map((name) => `~/${name}`)];
  // A tenant's workspace lies inside the protected home, and is shown all the same.
  const protectedRoots = [...protectedPaths, ...protectedPaths.flatMap(besideStore)]
    .map(realPath)
    .filter((path) => path === root || !isWithin(path, root));
  const patterns = [
    ...globs.flatMap((glob) => patternsOf(glob, [workspace], homedir())),
    ...protectedRoots.map((base) => ({ base, glob: "" })),
  ];
  const matchers = patterns.map(matcher);
  // This is asked of every file in the workspace, and most patterns lie elsewhere.
  const [inner, folder] = [`${root}/`, root.normalize()];
  const nearbyMatchers = patterns
    .filter(({ base }) => isWithin(folder, base.normalize()) || isWithin(base.normalize(), folder))
    .map(matcher);
  return (path) => (path.startsWith(inner) ? nearbyMatchers : matchers).some((matches) => matches(path));
}
