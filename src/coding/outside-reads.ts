// A file tool that looks beyond the workspace asks first, and then works in a sandbox that also shows that one path.

import { homedir } from "node:os";
import { dirname, join } from "node:path";
import picomatch from "picomatch";
import type { SessionContext } from "../index.ts";
import type { Permission } from "../policy/permission.ts";
import { literal } from "../policy/wildcard.ts";
import { besideStore, HOME_SECRETS, inspect, systemSecrets } from "../sandbox/layout/machine.ts";
import { isWithin, realPath } from "../sandbox/protocol/file-rules.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import { protectedFrom } from "./confinement.ts";
import { DEFAULT_TENANT } from "./records.ts";
import type { Workbench } from "./workbench.ts";

/** Names that keys go by, wherever they are. */
const KEYS = [
  "{.ssh,.gnupg,.aws,.kube,.perdure,.netrc,.npmrc,.pypirc,.pgpass,.git-credentials,.env,.envrc,auth.json}",
  "{.env.*,id_rsa*,id_dsa*,id_ecdsa*,id_ed25519*,credentials,credentials.*,secrets.*}",
  "*.{pem,key,p12,pfx,ppk,jks,kdbx,keystore}",
];
const isKey = picomatch(KEYS, { dot: true, nocase: true });
const NOT_FILES = ["/proc", "/sys", "/dev", "/run", "/var/run"];

interface Outside {
  /** With every link resolved. */
  path: string;
  isFolder: boolean;
}

/** What of the user's machine a path names, if the sandbox does not show it and a person may allow it. */
async function outsideOf(bench: Workbench, given: string, ctx: SessionContext): Promise<Outside | undefined> {
  const { policy } = bench.confinement;
  const named = bench.resolve(given);
  // A command can point a link in the workspace elsewhere between the question and the read.
  const isWritable = (path: string) =>
    [policy.workspace, ...(policy.addedDirectories ?? [])].some((root) => isWithin(root, path));
  if (isWritable(named) || bench.mode === "off" || policy.tier?.kind === "ssh") return undefined;
  if (ctx.session.tenant !== DEFAULT_TENANT || !inspect(named)) return undefined;
  const inside = await (await bench.sandbox(ctx)).stat(named).catch(() => undefined);
  if (inside && inside.kind !== "missing") return undefined;
  for (let part = named; part !== "/"; part = dirname(part)) if (isWritable(realPath(part))) return undefined;

  const [path, home] = [realPath(named), realPath(homedir())];
  const ours = protectedFrom(ctx, policy).flatMap((one) => [one, ...besideStore(one)]);
  const closed = [...ours, ...HOME_SECRETS.map((name) => join(home, name)), ...systemSecrets(), ...NOT_FILES];
  const isClosed = (one: string) =>
    closed.some((secret) => isWithin(secret, one) || isWithin(realPath(secret), one)) ||
    one.split("/").some((name) => name && isKey(name));
  const stats = inspect(path);
  if (isClosed(path) || isClosed(named) || isWithin(path, home)) return undefined;
  return stats?.isFile() || stats?.isDirectory() ? { path, isFolder: stats.isDirectory() } : undefined;
}

/** What each call was judged on, by its input. A second look could find otherwise, since a job can change `/tmp`. */
const judged = new WeakMap<object, Outside | undefined>();

export async function permitRead(
  bench: Workbench,
  input: object,
  given: string,
  ctx: SessionContext,
): Promise<Permission | undefined> {
  const outside = await outsideOf(bench, given, ctx);
  judged.set(input, outside);
  if (!outside) return undefined;
  const { path, isFolder } = outside;
  const folder = isFolder ? path : dirname(path);
  const isTooWide = !isFolder && (isWithin(folder, realPath(homedir())) || dirname(folder) === "/");
  // A rule of its own kind, since leave to use `read` is not leave to read the whole machine.
  const rules = [`read_outside(${isTooWide ? literal(path) : `${literal(folder)}/*`})`];
  return { verdict: "ask", reason: `${path} is outside the workspace. What is read goes to the model.`, rules };
}

/** The sandbox in which to read a path that `permitRead` has passed, and the path's name there. */
export async function readerOf(
  bench: Workbench,
  input: object,
  given: string,
  ctx: SessionContext,
): Promise<[Sandbox, string]> {
  const outside = judged.get(input);
  if (!outside) return [await bench.sandbox(ctx), bench.resolve(given)];
  const { path, isFolder } = outside;
  const view = isFolder ? { workspace: path } : { readableDirectories: [path] };
  return [await bench.viewer(ctx, view, isFolder ? KEYS : []), path];
}
