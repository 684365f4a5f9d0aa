// A head start for a repository's first snapshot. Git has already hashed and compressed most files, so its objects are
// copied into a pack of the store's own. Nothing refers to the repository afterwards.

import { copyFileSync, mkdirSync, readFileSync, type Stats, symlinkSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { setImmediate as breathe } from "node:timers/promises";
import type { Site } from "./capture.ts";
import { linesOf } from "./git.ts";
import { blobOf, entriesOf, type IndexEntry, indexOf, isUntouched, sizeOf } from "./git-index.ts";
import { commonDirectoryOf, plainText, type Repository } from "./ignore.ts";
import { isPlainPath, pathUnder, type RawPath, rawPath, splitItems, statOf } from "./paths.ts";

/** With a smaller index, of some 200 files, reading the files is as quick. */
const SEED_FROM_BYTES = 16 * 1024;
/** Files with an attribute that can change their bytes and not their size. Any other conversion shows in the size. */
const CONVERTED = ":(exclude,attr:!filter !working-tree-encoding)";

/** Stores the files whose exact bytes the repository holds, writes `index` in `scratch`, and shows each to `onFile`. */
export async function seed(
  site: Site,
  repository: Repository,
  scratch: string,
  onFile: (path: RawPath, stat: Stats) => void,
): Promise<void> {
  const { root, store, limits, hides } = site;
  const original = join(repository.gitDirectory, "index");
  const written = statOf(original);
  if (typeof written === "string" || !written.isFile() || written.size < SEED_FROM_BYTES) return;
  const writtenAt = written.mtimeMs;
  const read = readerOf(site, repository, scratch);
  const copy = join(scratch, "original");
  copyFileSync(original, copy);
  const inside = relative(repository.top, root);
  const [, converted, trees] = await Promise.all([
    read(["update-index", "--no-split-index", "--index-version=2"], copy),
    read(["ls-files", "-z", "--", CONVERTED]).then((output) => new Set(splitItems(output))),
    // Git need not write a folder's tree again if it has it. A repository with no commit has none.
    read(["ls-tree", "-r", "-d", "-z", `HEAD:${inside}`]).then(splitItems, () => []),
  ]);

  const source = readFileSync(copy);
  const prefix = inside && rawPath(`${inside}/`);
  const entries = entriesOf(source)
    .filter(({ path }) => path.startsWith(prefix) && !converted.has(path))
    .map(({ path, at }) => ({ path: path.slice(prefix.length), at }))
    .filter((entry) => sizeOf(source, entry) <= limits.fileBytes && isPlainPath(entry.path) && !hides(entry.path));
  if (!entries.length) return;
  const blobs = entries.map((entry) => blobOf(source, entry));
  const folders = trees.flatMap((line) => /^040000 tree (\w{40})/.exec(line)?.[1] ?? []);
  const env = { GIT_ALTERNATE_OBJECT_DIRECTORIES: join(scratch, "common/objects") };

  async function untouched(sizes: Promise<string[]>): Promise<IndexEntry[]> {
    const found: IndexEntry[] = [];
    for (const [position, entry] of entries.entries()) {
      // The model's reply is streaming through this same thread.
      if (position % 200 === 0) await breathe();
      const stat = statOf(pathUnder(root, entry.path));
      // A file as new as the index may have changed again within one tick of the clock.
      if (typeof stat === "string" || !isUntouched(source, entry, stat) || stat.ctimeMs >= writtenAt) continue;
      onFile(entry.path, stat);
      found[position] = entry;
    }
    const stored = await sizes;
    return found.filter((entry, position) => sizeOf(source, entry) === Number(stored[position]));
  }
  const sizes = store.gitOnList(["cat-file", "--buffer", "--batch-check=%(objectsize)"], blobs, env).then(linesOf);
  const [exact] = await Promise.all([untouched(sizes), sizes, store.packInto([...blobs, ...folders], env)]);
  writeFileSync(join(scratch, "index"), indexOf(source, exact));
}

/** Runs git on the repository's data, with a common directory that has none of its settings or hooks. */
function readerOf({ store }: Site, repository: Repository, scratch: string) {
  const [real, common] = [commonDirectoryOf(repository), join(scratch, "common")];
  mkdirSync(join(common, "info"), { recursive: true });
  for (const name of ["objects", "refs", "packed-refs"]) symlinkSync(join(real, name), join(common, name));
  writeFileSync(join(common, "info/attributes"), plainText(join(real, "info/attributes")));
  const env = { GIT_DIR: repository.gitDirectory, GIT_COMMON_DIR: common, GIT_WORK_TREE: repository.top };
  return (args: string[], index?: string) => store.git(args, { cwd: repository.top, env, index, timeout: 60_000 });
}
