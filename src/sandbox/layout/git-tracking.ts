// Of all that a command writes to git's config, only branches' upstreams reach the user's repository.

import { execFileSync } from "node:child_process";

const TRACKING = /^branch\.(.+)\.(remote|merge)$/s;
/** Narrower than git's own rule, so that no name can pass for an option, a URL or more config. */
const PLAIN_NAME = /^[\p{L}\p{N}_][\p{L}\p{M}\p{N}_./+@#=,-]*$/u;

type Config = Map<string, string[]>;

/** Applies to `file` what may be kept of the change from `before` to `after`. Gives the keys that may not. */
export function keepTracking(git: string, file: string, before: Buffer, after: Buffer): string[] {
  const config = (args: string[], input?: Buffer) =>
    execFileSync(git, ["config", ...args], { input, cwd: "/", env: {}, stdio: "pipe", timeout: 10_000 }).toString();
  const read = (source: string, input?: Buffer) => parse(config(["--file", source, "--list", "--null"], input));
  let old: Config;
  let now: Config;
  try {
    [old, now] = [read("-", before), read("-", after)];
  } catch {
    return ["text that git cannot read"];
  }
  const changed = [...new Set([...old.keys(), ...now.keys()])].filter((key) => `${old.get(key)}` !== `${now.get(key)}`);
  if (changed.length === 0) return [];
  // Removing a remote, or emptying the file, also removes upstreams. Since the rest is restored, so are they.
  if (changed.some((key) => !now.has(key) && !key.startsWith("branch."))) return changed;
  const real = read(file);
  const isValid = (part: string, value: string) =>
    part === "remote"
      ? value === "." || (PLAIN_NAME.test(value) && real.has(`remote.${value}.url`))
      : value.startsWith("refs/") && PLAIN_NAME.test(value);

  return changed.filter((key) => {
    const [, branch = "", part = ""] = TRACKING.exec(key) ?? [];
    const [value, ...more] = now.get(key) ?? [];
    // Deleting a branch takes its other settings along, and they do no harm by staying.
    if (!PLAIN_NAME.test(branch)) return value !== undefined || !key.startsWith("branch.");
    if (value === undefined) {
      if (real.has(key)) config(["--file", file, "--unset-all", key]);
      return false;
    }
    if (more.length > 0 || !isValid(part, value)) return true;
    config(["--file", file, "--replace-all", key, value]);
    return false;
  });
}

function parse(listing: string): Config {
  const config: Config = new Map();
  for (const [, key = "", value = "true"] of listing.matchAll(/([^\n\0]+)(?:\n([^\0]*))?\0/g)) {
    config.set(key, [...(config.get(key) ?? []), value]);
  }
  return config;
}
