import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { PerdureError } from "../../core/errors.ts";
import { keptCaches, usersCaches } from "../layout/caches.ts";
import { type Area, Layout } from "../layout/layout.ts";
import { findProgram, inspect, smallText } from "../layout/machine.ts";
import { isWithin, realPath } from "../protocol/file-rules.ts";
import type { Setup } from "../protocol/methods.ts";
import type { SandboxPolicy } from "../sandbox.ts";
import { INNER_PROGRAMS, PROXY_PRELOAD, type Programs, RUNTIME_FOLDER, SUPERVISOR } from "./launch.ts";

/** The steps that build a sandbox's file system, in order. */
export type Mount =
  | { kind: "bind"; path: string; source: string; writable: boolean }
  /** Empty and private. One that is not writable hides what the host has there. */
  | { kind: "memory"; path: string; writable: boolean; bytes?: number }
  | { kind: "link"; path: string; target: string };

/** Variables for paths and the locale, which never hold a secret. */
const INHERITED =
  /^(PATH|USER|LOGNAME|LANG|LANGUAGE|LC_[A-Z]+|TZ|CI|JAVA_HOME|GOROOT|RUSTUP_(HOME|TOOLCHAIN)|VOLTA_HOME|(ASDF|MISE)_(DIR|DATA_DIR|\w+_VERSION)|(RB|NOD|GO)ENV_VERSION|PYENV_ROOT|PYENV_VERSION|NVM_DIR|VIRTUAL_ENV|CONDA_PREFIX|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL))$/;

/** Those of them that hold in a container too. The rest name the user's toolchains, which are not there. */
const PORTABLE = /^(USER|LOGNAME|TZ|CI|GIT_.*)$/;

const PERSONAL = /^(USER|LOGNAME|GIT_.*|VIRTUAL_ENV|CONDA_PREFIX)$/;

/** A shell as process 1 reaps orphans, which Node would not, and takes the rest along when the supervisor ends. */
export const supervisorCommand = (node: string) => [
  "/bin/sh",
  "-c",
  '"$@"; exit',
  "perdure",
  node,
  `${RUNTIME_FOLDER}/${SUPERVISOR}`,
];

/** Finds the program that a tier needs, or throws with the remedy. */
export function tierProgram(name: string, policy: SandboxPolicy, remedy: string): string {
  const program = findProgram(name, [policy.workspace, ...(policy.addedDirectories ?? [])].map(realPath));
  if (program) return program;
  throw new PerdureError(
    "sandbox-unavailable",
    `Commands cannot be confined, since ${name} is not installed. ${remedy}`,
  );
}

/** The part of the supervisor's set-up that is the same in every tier. */
export function confinedSetup(policy: SandboxPolicy, layout: Layout, preload: string, { system = true } = {}) {
  const inherited = Object.entries(process.env).filter(
    ([name]) => INHERITED.test(name) && (system || PORTABLE.test(name)) && !(policy.anonymous && PERSONAL.test(name)),
  );
  const environment: Record<string, string> = {
    ...Object.fromEntries(inherited),
    HOME: layout.home,
    SHELL: "/bin/bash",
    // A mere `git status` then writes no index that could race with the user's.
    GIT_OPTIONAL_LOCKS: "0",
    // Root cannot change files' owners in here, and tar would fail trying.
    ...(process.getuid?.() === 0 && { TAR_OPTIONS: "--no-same-owner" }),
    // After each install, pyenv's pip rewrites its shims, which are read-only here, and reports the install as failed.
    ...(process.env.PATH?.includes("pyenv/shims") && { "BASH_FUNC_pyenv-rehash%%": "() { :; }" }),
    ...policy.environment,
  };
  const caFile = policy.egress?.caFile;
  const authority = [...(caFile ? [readFileSync(caFile, "utf8")] : []), ...usersAuthorities()].join("\n");
  const proxy = policy.egress && { preload, authority };
  return { workspace: layout.workspace, limits: policy.limits ?? {}, git: layout.git, environment, proxy };
}

/** A company's registry often needs an authority of its own. Only certificates are taken: the file may hold a key too. */
function usersAuthorities(): string[] {
  const file = process.env.NODE_EXTRA_CA_CERTS;
  const text = file && smallText(realPath(resolve(file)));
  return text?.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
}

/** Plans a sandbox that is made of mounts. Without `system`, the tier brings the system folders and Node. */
export async function mountedSandbox(
  policy: SandboxPolicy,
  programs: Programs,
  { system }: { system: boolean },
): Promise<{ layout: Layout; mounts: Mount[]; setup: Setup }> {
  for (const name of ["receipts", "outside"]) mkdirSync(join(policy.directory, name), { recursive: true, mode: 0o700 });
  const layout = new Layout(policy, { system, mounts: true });
  await layout.plan();

  const bytes = policy.limits?.diskBytes;
  const isShown = (path: string) => layout.areas.some((area) => isWithin(area.path, path));
  const privateFolders = ["/tmp", "/var/tmp", layout.home].filter((path) => path !== "/" && !isShown(path));
  const runtimeMount = (name: string, source: string, writable = false): Mount => ({
    kind: "bind",
    path: `${RUNTIME_FOLDER}/${name}`,
    source,
    writable,
  });
  const hasOwnHome = privateFolders.includes(layout.home);
  const { cacheDirectory, homeFiles = {} } = policy;
  const kept = hasOwnHome && cacheDirectory && !bytes ? keptCaches(layout, cacheDirectory) : [];
  const userCaches =
    hasOwnHome && !policy.anonymous && !policy.denyRead?.some((glob) => /^[/~]/.test(glob)) ? usersCaches(layout) : [];
  // A Mac's program cannot run in a container, so there the image must have its own.
  const hasRipgrep = process.platform === "linux";
  const mounts: Mount[] = [
    ...privateFolders.map((path): Mount => ({ kind: "memory", path, writable: true, bytes })),
    ...kept.map((cache): Mount => ({ kind: "bind", ...cache, writable: true })),
    ...userCaches.map(({ source }, index) => runtimeMount(`caches/${index}`, source)),
    ...layout.areas
      .filter(({ path }) => !layout.isChecked(path))
      .map((area) => mountOf(area, layout.sourceOf(area.path))),
    ...layout.links.map((link): Mount => ({ kind: "link", ...link })),
    { kind: "memory", path: RUNTIME_FOLDER, writable: false },
    { kind: "memory", path: `${RUNTIME_FOLDER}/scratch`, writable: true, bytes: 16 * 1024 * 1024 },
    runtimeMount("receipts", join(policy.directory, "receipts"), true),
    runtimeMount("outside", join(policy.directory, "outside")),
    ...INNER_PROGRAMS.map((name) => runtimeMount(name, join(programs.folder, name))),
    ...(hasRipgrep ? [runtimeMount("bin/rg", programs.ripgrep)] : []),
    ...(system ? nodeFiles().map(([name, source]) => runtimeMount(name, source)) : []),
  ];
  mounts.sort((a, b) => a.path.length - b.path.length);

  const shared = confinedSetup(policy, layout, `${RUNTIME_FOLDER}/${PROXY_PRELOAD}`, { system });
  if (system)
    shared.environment.PATH = `${shared.environment.PATH || "/usr/local/bin:/usr/bin:/bin"}:${RUNTIME_FOLDER}/bin`;
  // Go makes its modules read-only, and then the user could not delete them.
  if (kept.length > 0) shared.environment.GOFLAGS = `${shared.environment.GOFLAGS ?? ""} -modcacherw`.trim();
  const linked = userCaches.map(({ name }, index): [string, string] => [`${RUNTIME_FOLDER}/caches/${index}`, name]);
  const home = hasOwnHome ? { path: layout.home, files: homeFiles, linked } : undefined;
  const added: Area[] = [
    { path: "/tmp", access: policy.mode === "read-only" ? "read" : "write" },
    ...[RUNTIME_FOLDER, "/proc", "/dev", "/var/tmp", ...(system ? [] : ["/usr", "/etc", "/opt"])].map(
      (path): Area => ({ path, access: "read" }),
    ),
  ];
  const paths = {
    receipts: `${RUNTIME_FOLDER}/receipts`,
    scratch: `${RUNTIME_FOLDER}/scratch`,
    ripgrep: hasRipgrep ? `${RUNTIME_FOLDER}/bin/rg` : "rg",
  };
  return { layout, mounts, setup: { ...shared, ...paths, home, rules: layout.rules(added) } };
}

/** A Node that is built as a shared library, as conda's is, looks for that in `../lib`. */
function nodeFiles(): [name: string, source: string][] {
  const libraries = join(process.execPath, "../../lib");
  const shared = existsSync(join(libraries, `libnode.so.${process.versions.modules}`));
  return [["node/bin/node", process.execPath], ...(shared ? [["node/lib", libraries] as [string, string]] : [])];
}

function mountOf({ path, access }: Area, source: string): Mount {
  if (access !== "hidden") return { kind: "bind", path, source, writable: access === "write" };
  if (inspect(source)?.isDirectory()) return { kind: "memory", path, writable: false };
  return { kind: "bind", path, source: "/dev/null", writable: false };
}
