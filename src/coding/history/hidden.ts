import { homedir } from "node:os";
import { patternsOf } from "../../sandbox/layout/denials.ts";
import { besideStore, HOME_SECRETS } from "../../sandbox/layout/machine.ts";
import { matcher, realPath } from "../../sandbox/protocol/file-rules.ts";
import type { Place } from "./timeline.ts";

/** Whether the sandbox hides a file from the agent, given its absolute path. */
export function hiddenIn({ workspace, denyRead = [], protectedPaths = [] }: Place): (path: string) => boolean {
  const globs = [...denyRead, ...HOME_SECRETS.map((name) => `~/${name}`)];
  const patterns = [
    ...globs.flatMap((glob) => patternsOf(glob, [workspace], homedir())),
    ...[...protectedPaths, ...protectedPaths.flatMap(besideStore)].map((path) => ({ base: realPath(path), glob: "" })),
  ];
  const matchers = patterns.map(matcher);
  return (path) => matchers.some((matches) => matches(path));
}
