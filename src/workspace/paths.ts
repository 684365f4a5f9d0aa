import { accessSync, closeSync, constants, lstatSync, mkdirSync, openSync, type Stats } from "node:fs";

const { O_DIRECTORY, O_NOFOLLOW, O_RDONLY } = constants;

/**
 * A path inside a workspace, with one character for each of its bytes. A file's name need not be UTF-8, and this form
 * takes any name through maps and JSON unharmed.
 */
export type RawPath = string;

/** An ASCII path needs no conversion. Most paths are ASCII, and converting 50,000 is slow. */
const isAscii = (path: string) => !/[\u0080-\uffff]/.test(path);

export const rawPath = (text: string): RawPath => (isAscii(text) ? text : Buffer.from(text).toString("latin1"));

/** The path decoded as UTF-8, for display. */
export const readablePath = (path: RawPath) => (isAscii(path) ? path : Buffer.from(path, "latin1").toString());

/** The path as the file system takes it. */
export const pathUnder = (root: string, path: RawPath) =>
  isAscii(path) ? `${root}/${path}` : Buffer.from(`${rawPath(root)}/${path}`, "latin1");

/** The items of git's `-z` output. */
export const splitNul = (output: Buffer): string[] => output.toString("latin1").split("\0").slice(0, -1);

/** The items as git's `-z` input. */
export const joinNul = (items: Iterable<string>) =>
  Buffer.from(Array.from(items, (item) => `${item}\0`).join(""), "latin1");

/** Whether the path stays inside the workspace, and out of every repository's own data. */
export const isSafePath = (path: RawPath) => !/(^|\/)(\.git|\.\.?|)(\/|$)/i.test(path);

/** The folders that lead to a path, the innermost first. */
export function parentFolders(path: RawPath): RawPath[] {
  const folders: RawPath[] = [];
  for (let end = path.lastIndexOf("/"); end > 0; end = path.lastIndexOf("/", end - 1)) folders.push(path.slice(0, end));
  return folders;
}

/** What is at a path, without following a link at its end. */
export function statOf(path: Buffer | string): Stats | "absent" | "unreadable" {
  try {
    return lstatSync(path, { throwIfNoEntry: false }) ?? "absent";
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "ENOTDIR" ? "absent" : "unreadable";
  }
}

export function isReadable(path: Buffer | string): boolean {
  try {
    accessSync(path, constants.R_OK);
    return true;
  } catch {
    return false;
  }
}

/**
 * Runs `work` in a folder that is reached without following symlinks. On Linux each name is resolved against an open
 * descriptor, so a command that is still running cannot swap in a link.
 */
export function inFolderNoFollow<T>(
  root: string,
  folder: RawPath,
  create: boolean,
  work: (at: (name: string) => Buffer) => T,
): T {
  let path = rawPath(root);
  let descriptor = openSync(root, O_RDONLY | O_DIRECTORY);
  const at = (name: string) =>
    Buffer.from(`${process.platform === "linux" ? `/proc/self/fd/${descriptor}` : path}/${name}`, "latin1");
  try {
    for (const name of folder === "." ? [] : folder.split("/")) {
      if (create && statOf(at(name)) === "absent") mkdirSync(at(name));
      const next = openSync(at(name), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
      closeSync(descriptor);
      [descriptor, path] = [next, `${path}/${name}`];
    }
    return work(at);
  } finally {
    closeSync(descriptor);
  }
}

/** A fingerprint that changes whenever the file does. */
export const stampOf = (stat: Stats | string) =>
  typeof stat === "string" ? stat : `${stat.ctimeMs} ${stat.size} ${stat.ino} ${stat.mode}`;

/** Identifies a file or folder across renames. It includes the birth time, since inode numbers are reused quickly. */
export const identityOf = (stat: Stats | string) =>
  typeof stat === "string" ? undefined : `${stat.ino} ${stat.birthtimeMs}`;

/** Whether a path is this file or folder, or lies in it. */
export const isAtOrBelow = (top: RawPath, path: RawPath) => path === top || path.startsWith(`${top}/`);
