// Instructions and skills are read outside the sandbox, from folders that a repository or a command may have written.

import {
  closeSync,
  constants,
  existsSync,
  fstatSync,
  openSync,
  readdirSync,
  readlinkSync,
  readSync,
  realpathSync,
} from "node:fs";
import { basename, join } from "node:path";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { orUndefined } from "../../settings/paths.ts";
import type { KnowledgeLocations } from "./locations.ts";

const MAX_BYTES = 1 << 20;
const MAX_WALKED = 500;
/** Names that no key, token file or `.env` has. `rules` covers `.cursorrules` and the like. */
export const MARKDOWN_NAME = /(\.(md|mdc|markdown)|^\.\w+rules)$/i;

/** The names in a folder, in order. None, if it cannot be listed. */
export const namesIn = (folder: string) => (existsSync(folder) && orUndefined(() => readdirSync(folder).sort())) || [];

/** The Markdown files in a folder and beneath it, the shallowest first. */
export function markdownIn(folder: string): string[] {
  const paths = namesIn(folder).flatMap((name) => (name.startsWith(".") ? [] : join(folder, name)));
  // Links can make a loop, so the walk is bounded by what it has seen.
  for (let next = 0; next < paths.length && paths.length < MAX_WALKED; next++) {
    const path = paths[next] as string;
    if (!/\.md$/i.test(path)) paths.push(...namesIn(path).map((name) => join(path, name)));
  }
  return paths.filter((path) => /\.md$/i.test(path)).slice(0, MAX_WALKED);
}

/** The paths of the wanted files that exist, in the order given. Names match in any letter case. */
export function findFiles(folder: string, ...wanted: string[]): string[] {
  const names = namesIn(folder);
  return wanted.flatMap((name) => {
    const found = names.includes(name) ? name : names.find((one) => one.toLowerCase() === name.toLowerCase());
    return found ? [join(folder, found)] : [];
  });
}

/** Decodes UTF-8, removing any byte order mark and Windows line ends. It throws for any other encoding. */
export function decode(bytes: Uint8Array): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes).replace(/\r\n?/g, "\n");
  } catch (cause) {
    throw new Error("it is not UTF-8 text. Save it as UTF-8", { cause });
  }
}

/** Reads a whole file, or throws the reason why not. `mayLeadTo` decides whether a symlink's target is allowed. */
export async function readGuarded(
  path: string,
  locations: KnowledgeLocations,
  mayLeadTo: (real: string) => boolean,
): Promise<string> {
  const real = resolveLinks(path);
  if (real !== path) {
    const isOurs = isWithin(locations.home, real) && !isWithin(locations.home, path);
    if (isOurs || !mayLeadTo(real)) throw new Error("it is a link that leads out of the repository");
    if (!MARKDOWN_NAME.test(basename(real))) throw new Error("it is a link to something that is not a Markdown file");
  }
  if ((await isDenied(path, locations)) || (await isDenied(real, locations)))
    throw new Error("a rule denies reading it");

  // Opening a pipe would otherwise wait for a writer.
  const file = openSync(real, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW);
  try {
    // A background job could have swapped a folder for a link since the checks above.
    const opened = process.platform === "linux" ? readlinkSync(`/proc/self/fd/${file}`) : resolveLinks(real);
    if (opened !== real) throw new Error("it was moved while being read");
    const stats = fstatSync(file);
    if (!stats.isFile()) throw new Error("it is not a plain file");
    if (stats.size > MAX_BYTES) throw new Error("it is larger than 1 MB");
    const bytes = Buffer.alloc(stats.size);
    return decode(bytes.subarray(0, readSync(file, bytes)));
  } finally {
    closeSync(file);
  }
}

function resolveLinks(path: string): string {
  try {
    return realpathSync.native(path);
  } catch (cause) {
    throw new Error("it is a link that leads nowhere", { cause });
  }
}

async function isDenied(path: string, { denyRead, workspace, userHome }: KnowledgeLocations): Promise<boolean> {
  if (denyRead.length === 0) return false;
  const { pathTarget } = await import("../../policy/path.ts");
  const target = pathTarget({ kind: "path", path, root: workspace, access: "read" }, userHome);
  return denyRead.some((pattern) => target.restrictedBy(pattern));
}
