// A read outside the workspace needs approval, and then runs in a sandbox that also shows that one path.

import { homedir } from "node:os";
import { dirname, join } from "node:path";
import picomatch from "picomatch";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import type { SessionContext } from "../index.ts";
import type { Permission } from "../policy/permission.ts";
import { escapePattern } from "../policy/wildcard.ts";
import { besideStore, HOME_SECRETS, inspect, systemSecrets } from "../sandbox/layout/machine.ts";
import { isWithin, realPath } from "../sandbox/protocol/file-rules.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import type { CodingContext } from "./coding-context.ts";
import { protectedPathsFor } from "./confinement.ts";

/** File names that usually hold secrets, wherever they are. */
const SECRET_FILES = [
  "{.ssh,.gnupg,.aws,.kube,.perdure,.netrc,.npmrc,.pypirc,.pgpass,.git-credentials,.env,.envrc,auth.json}",
  "{.env.*,id_rsa*,id_dsa*,id_ecdsa*,id_ed25519*,credentials,credentials.*,secrets.*}",
  "*.{pem,key,p12,pfx,ppk,jks,kdbx,keystore}",
];
const isSecretFile = picomatch(SECRET_FILES, { dot: true, nocase: true });
const NOT_FILES = ["/proc", "/sys", "/dev", "/run", "/var/run"];

interface OutsidePath {
  /** With every link resolved. */
  path: string;
  isFolder: boolean;
}

/** The real file or folder that a path names, if the sandbox hides it and the user may approve reading it. */
async function resolveOutside(
  coding: CodingContext,
  given: string,
  ctx: SessionContext,
): Promise<OutsidePath | undefined> {
  const { policy } = coding.confinement;
  const named = coding.resolve(given);
  // A command can point a link in the workspace elsewhere between the question and the read.
  const isWritable = (path: string) =>
    [policy.workspace, ...(policy.addedDirectories ?? [])].some((root) => isWithin(root, path));
  if (isWritable(named) || coding.mode === "off" || policy.tier?.kind === "ssh") return undefined;
  if (ctx.session.tenant !== DEFAULT_TENANT || !inspect(named)) return undefined;
  const inside = await (await coding.sandbox(ctx)).stat(named).catch(() => undefined);
  if (inside && inside.kind !== "missing") return undefined;
  for (let part = named; part !== "/"; part = dirname(part)) if (isWritable(realPath(part))) return undefined;

  const [path, home] = [realPath(named), realPath(homedir())];
  const ours = protectedPathsFor(ctx, policy).flatMap((one) => [one, ...besideStore(one)]);
  const forbidden = [...ours, ...HOME_SECRETS.map((name) => join(home, name)), ...systemSecrets(), ...NOT_FILES];
  const isForbidden = (one: string) =>
    forbidden.some((secret) => isWithin(secret, one) || isWithin(realPath(secret), one)) ||
    one.split("/").some((name) => name && isSecretFile(name));
  const stats = inspect(path);
  if (isForbidden(path) || isForbidden(named) || isWithin(path, home)) return undefined;
  return stats?.isFile() || stats?.isDirectory() ? { path, isFolder: stats.isDirectory() } : undefined;
}

/** The approved path of each call, by input. Resolving it again could differ, since a job can change `/tmp`. */
const approvedPaths = new WeakMap<object, OutsidePath | undefined>();

export async function permitRead(
  coding: CodingContext,
  input: object,
  given: string,
  ctx: SessionContext,
): Promise<Permission | undefined> {
  const outside = await resolveOutside(coding, given, ctx);
  approvedPaths.set(input, outside);
  if (!outside) return undefined;
  const { path, isFolder } = outside;
  const folder = isFolder ? path : dirname(path);
  const isTooWide = !isFolder && (isWithin(folder, realPath(homedir())) || dirname(folder) === "/");
  // A separate kind of rule, since allowing `read` must not allow reading the whole machine.
  const rules = [`read_outside(${isTooWide ? escapePattern(path) : `${escapePattern(folder)}/*`})`];
  return { verdict: "ask", reason: `${path} is outside the workspace. What is read goes to the model.`, rules };
}

/** The sandbox in which to read a path that `permitRead` has passed, and the path's name there. */
export async function sandboxForRead(
  coding: CodingContext,
  input: object,
  given: string,
  ctx: SessionContext,
): Promise<[Sandbox, string]> {
  const outside = approvedPaths.get(input);
  if (!outside) return [await coding.sandbox(ctx), coding.resolve(given)];
  const { path, isFolder } = outside;
  const view = isFolder ? { workspace: path } : { readableDirectories: [path] };
  return [await coding.readOnlySandbox(ctx, view, isFolder ? SECRET_FILES : []), path];
}
