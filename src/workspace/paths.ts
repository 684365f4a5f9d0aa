import { closeSync, constants, lstatSync, mkdirSync, openSync, type Stats } from "node:fs";

const { O_DIRECTORY, O_NOFOLLOW, O_RDONLY } = constants;

/**
 * A path inside a workspace, with one character for each of its bytes. A file's name need not be UTF-8, and this form
 * takes any name through maps and JSON unharmed.
 */
export type RawPath = string;

/** Such a path is the same in every form. Most are, and converting 50,000 takes time. */
const isAscii = (path: string) => !/[\u0080-\uffff]/.test(path);

export const rawPath = (text: string): RawPath => (isAscii(text) ? text : Buffer.from(text).toString("latin1"));

/** The path as people read it. */
export const readablePath = (path: RawPath) => (isAscii(path) ? path : Buffer.from(path, "latin1").toString());

/** The path as the file system takes it. */
export const pathUnder = (root: string, path: RawPath) =>
  isAscii(path) ? `${root}/${path}` : Buffer.from(`${rawPath(root)}/${path}`, "latin1");

/** The items of git's `-z` output. */
export const splitItems = (output: Buffer): string[] => output.toString("latin1").split("\0").slice(0, -1);

/** The items as git's `-z` input. */
export const joinItems = (items: Iterable<string>) =>
  Buffer.from(Array.from(items, (item) => `${item}\0`).join(""), "latin1");

/** Whether the path stays inside the workspace, and out of every repository's own data. */
export const isPlainPath = (path: RawPath) => !/(^|\/)(\.git|\.\.?|)(\/|$)/i.test(path);

/** The folders that lead to a path, the innermost first. */
export function foldersOf(path: RawPath): RawPath[] {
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

/**
 * Works in a folder that was reached through no link. On Linux each name is looked up in a folder that is held open,
 * so not even a command that is still running can swap a link in.
 */
export function inFolder<T>(
  root: string,
  folder: RawPath,
  create: boolean,
  work: (at: (name: string) => Buffer) => T,
): T {
  let path = rawPath(root);
  let held = openSync(root, O_RDONLY | O_DIRECTORY);
  const at = (name: string) =>
    Buffer.from(`${process.platform === "linux" ? `/proc/self/fd/${held}` : path}/${name}`, "latin1");
  try {
    for (const name of folder === "." ? [] : folder.split("/")) {
      if (create && statOf(at(name)) === "absent") mkdirSync(at(name));
      const next = openSync(at(name), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
      closeSync(held);
      [held, path] = [next, `${path}/${name}`];
    }
    return work(at);
  } finally {
    closeSync(held);
  }
}

/** Differs whenever the file has been changed. */
export const stampOf = (stat: Stats | string) =>
  typeof stat === "string" ? stat : `${stat.ctimeMs} ${stat.size} ${stat.ino} ${stat.mode}`;

/** Stays the same when a file or folder is renamed. Its birth is part of it, since inodes are soon used again. */
export const identityOf = (stat: Stats | string) =>
  typeof stat === "string" ? undefined : `${stat.ino} ${stat.birthtimeMs}`;

/** Whether a path is this file or folder, or lies in it. */
export const isAtOrBelow = (top: RawPath, path: RawPath) => path === top || path.startsWith(`${top}/`);
