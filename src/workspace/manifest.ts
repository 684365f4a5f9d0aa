import { cpSync, existsSync, lstatSync, mkdirSync, readdirSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { dirname, isAbsolute, join, relative, resolve } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { git, lineOf } from "./git.ts";
import { isSafePath, parentFolders, statOf } from "./paths.ts";

/** What a workspace is made of. Each `path` is inside the workspace, and is its top by default. */
export interface Manifest {
  /** `ref` is a branch, a tag or a whole commit id. */
  sources?: { git: string; ref?: string; path?: string }[];
  /** Local files and folders, or `s3://` URLs. They are copied in, so the originals never change. */
  mounts?: { from: string; path: string }[];
  /** A shell command, which runs in the sandbox once the files are there. */
  setup?: string;
  /** The files and folders that are the work's product. */
  outputs?: string[];
}

export interface BuildOptions {
  /** The manifest's own folder, from which its relative paths start. */
  base: string;
  /** Other folders and `s3://` URLs that it may take files from. A manifest may be untrusted. */
  allow?: readonly string[];
  /** Whether a local file, given by its absolute path, must stay out of the workspace. */
  hidden?(path: string): boolean;
  /** The files under an `s3://` URL, each with its relative path. */
  download?(url: string): AsyncIterable<{ path: string; bytes: Uint8Array }>;
  /** Runs the set-up command in a sandbox on the workspace, and throws if it fails. */
  setUp(command: string): Promise<void>;
}

/** What the user's own git needs to reach a private repository. */
const FETCH_VARIABLES = /^(HOME|XDG_CONFIG_HOME|SSH_AUTH_SOCK|SSL_CERT_(FILE|DIR)|(https?|all|no)_proxy)$/i;

const MAX_NAME_BYTES = 255;

export const isBucket = (url: string) => /^s3:\/\//i.test(url);

const invalid = (message: string) => new PerdureError("invalid-manifest", message);

/** Builds a workspace in a folder that is new or empty, and returns the commit that each source was at. */
export async function buildWorkspace(manifest: Manifest, folder: string, options: BuildOptions): Promise<string[]> {
  const { sources = [], mounts = [], outputs = [], setup } = manifest;
  for (const path of [...[...sources, ...mounts].map(({ path }) => path), ...outputs]) innerPath(path);
  const origins = sources.map(({ git }) => (/^[^/]+:/.test(git) ? git : localPath(git, options)));
  const originals = mounts.map(({ from }) =>
    isBucket(from) ? allowedBucket(from, options) : localPath(from, options),
  );
  const root = emptyFolder(folder);
  const commits: string[] = [];
  try {
    for (const [position, { ref, path }] of sources.entries()) {
      commits.push(await checkOut(origins[position] ?? "", ref, emptyFolder(resolveInside(root, path))));
    }
    for (const [position, { path }] of mounts.entries()) {
      const from = originals[position] ?? "";
      if (isBucket(from)) await download(from, root, path, options);
      else copy(from, resolveInside(root, path), (file) => file === root || Boolean(options.hidden?.(file)));
    }
  } catch (error) {
    // The folder was empty, and is left so for the next attempt.
    for (const name of readdirSync(root)) rmSync(join(root, name), { recursive: true, force: true });
    throw error;
  }
  if (setup) await options.setUp(setup);
  return commits;
}

/** Copies a workspace's outputs to a folder that is new or empty, and returns those that are missing. */
export function collectOutputs(
  { outputs = [] }: Manifest,
  workspace: string,
  folder: string,
  hidden: (path: string) => boolean = () => false,
): string[] {
  const root = realpathSync(workspace);
  const missing = outputs.filter((path) => statOf(resolveInside(root, path)) === "absent");
  const destination = emptyFolder(folder);
  const present = outputs.filter((path) => !missing.includes(path)).map(innerPath);
  // A link that the agent made could point at any of the user's files.
  const skip = (file: string) => file === destination || hidden(file) || lstatSync(file).isSymbolicLink();
  for (const path of new Set(present.sort())) {
    const target = resolveInside(destination, path);
    // An output inside another has been copied with it.
    if (target === destination || statOf(target) === "absent") copy(resolveInside(root, path), target, skip);
  }
  return missing;
}

function innerPath(given = "."): string {
  const path = given.replace(/^\.(\/|$)|\/$/g, "");
  if (path.includes("\0") || path.split("/").some((name) => Buffer.byteLength(name) > MAX_NAME_BYTES)) {
    throw invalid(`No file can have the path ${JSON.stringify(given.slice(0, 100))}. Give one such as "data/raw".`);
  }
  if (!path || isSafePath(path)) return path;
  throw invalid(`The path "${given}" must stay inside the workspace, and out of .git. Give one such as "data/raw".`);
}

/** Resolves a manifest's path, and refuses one through a symlink, which an earlier source may have created. */
function resolveInside(root: string, given?: string): string {
  const path = innerPath(given);
  for (const part of path ? [path, ...parentFolders(path)] : []) {
    const stat = statOf(join(root, part));
    if (typeof stat !== "string" && stat.isSymbolicLink()) {
      throw invalid(`The path "${given}" leads through the link "${part}". Name a real folder.`);
    }
  }
  return join(root, path);
}

function localPath(given: string, { base, allow = [] }: BuildOptions): string {
  if (!existsSync(resolve(base, given))) throw invalid(`The manifest names ${resolve(base, given)}, which is missing.`);
  const path = realpathSync(resolve(base, given));
  const holds = (folder: string) => {
    const inner = relative(realpathSync(folder), path);
    return !isAbsolute(inner) && inner.split("/")[0] !== "..";
  };
  if ([base, ...allow].filter((folder) => existsSync(folder)).some(holds)) return path;
  throw invalid(`The manifest takes ${path}, which is outside its own folder. If it may, pass that path to --allow.`);
}

/** The user's credentials may grant far more than an untrusted manifest should get. */
function allowedBucket(url: string, { allow = [] }: BuildOptions): string {
  if (allow.some((allowed) => isBucket(allowed) && `${url}/`.startsWith(allowed.replace(/\/?$/, "/")))) return url;
  throw invalid(`The manifest takes ${url}, with your keys. If it may, pass that to --allow.`);
}

async function download(url: string, root: string, mount: string, options: BuildOptions): Promise<void> {
  let isEmpty = true;
  for await (const { path, bytes } of options.download?.(url) ?? []) {
    const to = resolveInside(root, join(mount, path));
    if (statOf(to) !== "absent") throw invalid(`Two parts of the manifest both give ${to}. Change the path of one.`);
    mkdirSync(dirname(to), { recursive: true });
    writeFileSync(to, bytes, { flag: "wx" });
    isEmpty = false;
  }
  if (isEmpty) throw invalid(`The manifest names ${url}, which holds nothing.`);
}

function emptyFolder(path: string): string {
  const stat = statOf(`${path}/.`);
  if (existsSync(path) && (typeof stat === "string" || readdirSync(path).length)) {
    throw new PerdureError("folder-not-empty", `${path} already holds something. Name a folder that is new or empty.`);
  }
  mkdirSync(path, { recursive: true });
  return realpathSync(path);
}

async function checkOut(origin: string, ref: string | undefined, cwd: string): Promise<string> {
  if (origin.startsWith("-") || /^[-+]|[:*\s]/.test(ref ?? "")) {
    throw invalid(`The source "${origin}" needs a URL or a path, and a branch, a tag or a commit id as its ref.`);
  }
  const inherited = Object.entries(process.env).filter(([name]) => FETCH_VARIABLES.test(name));
  const env = {
    ...Object.fromEntries(inherited),
    GIT_ALLOW_PROTOCOL: isAbsolute(origin) ? "file" : "https:http:ssh:git",
  };
  await git(["init", "--quiet", "--template=", "--initial-branch=main"], { cwd });
  const config = { "core.hooksPath": "/dev/null", "maintenance.auto": "false" };
  await git(["fetch", "--quiet", "--no-recurse-submodules", "--", origin, ref ?? "HEAD"], { cwd, env, config });
  await git(["checkout", "--quiet", "-B", "main", "FETCH_HEAD"], { cwd });
  // FETCH_HEAD contains the origin's URL, with any password, and the agent could read it.
  rmSync(join(cwd, ".git/FETCH_HEAD"));
  return lineOf(await git(["rev-parse", "HEAD"], { cwd }));
}

/** Copies files, folders and links as they are. It never writes over anything, so it never writes through a link. */
function copy(from: string, to: string, skip: (path: string) => boolean): void {
  if (skip(from)) return;
  const [stat, there] = [lstatSync(from), statOf(to)];
  if (there !== "absent" && !(stat.isDirectory() && there !== "unreadable" && there.isDirectory())) {
    throw invalid(`Two parts of the manifest both give ${to}. Change the path of one.`);
  }
  mkdirSync(stat.isDirectory() ? to : dirname(to), { recursive: true });
  if (stat.isFile() || stat.isSymbolicLink()) cpSync(from, to, { verbatimSymlinks: true });
  for (const name of stat.isDirectory() ? readdirSync(from) : []) {
    if (isSafePath(name)) copy(join(from, name), join(to, name), skip);
  }
}
