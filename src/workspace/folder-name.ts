import { hash } from "node:crypto";

const MAX_READABLE = 40;

/** The folder of a tenant or its workspace. Names that a file system would confuse are told apart by a hash. */
export function folderName(name: string): string {
  if (/^[a-z0-9_-]+$/.test(name) && name.length <= MAX_READABLE) return name;
  return `${name.replace(/[^\w-]/g, "").slice(0, MAX_READABLE)}-${hash("sha256", name).slice(0, MAX_READABLE)}`;
}

/** Hashed, because an end user chooses the session's name and must not be able to choose a folder. */
export const privateWorkspace = (user: string, session: string) =>
  `user-${hash("sha256", JSON.stringify([user, session])).slice(0, 32)}`;
