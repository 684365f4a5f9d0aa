// A clone made with --reference or --shared keeps most of its objects in another repository.

import { mkdirSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { realPath } from "../protocol/file-rules.ts";
import type { Repository } from "./git.ts";
import { inspect, smallText } from "./machine.ts";

/** As deep as git follows them. */
const MAX_DEPTH = 5;

/** A command can write git's list of such folders, so the first reading is kept in `record`, and no later one counts. */
export function borrowedObjects(repositories: readonly Repository[], record: string): string[] {
  const kept = smallText(record);
  if (kept !== undefined) return kept.split("\n").filter(Boolean);
  const folders = [...new Set(repositories.flatMap(({ data }) => alternatesOf(join(data, "objects"), MAX_DEPTH)))];
  mkdirSync(dirname(record), { recursive: true, mode: 0o700 });
  writeFileSync(record, folders.join("\n"));
  return folders;
}

function alternatesOf(objects: string, depth: number): string[] {
  const lines = (depth > 0 && smallText(join(objects, "info/alternates"))?.split(/\r?\n/)) || [];
  return lines
    .filter((line) => line && !line.startsWith("#"))
    .map((line) => resolve(objects, line))
    .filter((folder) => basename(realPath(folder)) === "objects" && inspect(join(realPath(folder), "../HEAD")))
    .flatMap((folder) => [folder, ...alternatesOf(folder, depth - 1)]);
}
