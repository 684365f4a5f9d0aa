// Speeds up a repository's first snapshot. Git has already hashed and compressed most files, so its objects are copied
// into a pack in the store. Nothing refers to the repository afterwards.

import { mkdirSync, readdirSync, readFileSync, type Stats, symlinkSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { setImmediate } from "node:timers/promises";
import type { SnapshotContext } from "./capture.ts";
import { linesOf } from "./git.ts";
import {
  blobOf,
  buildIndex,
  type IndexEntry,
  isPlainFile,
  isSupportedIndex,
  isUntouched,
  parseIndex,
  sizeOf,
} from "./git-index.ts";
import { commonDirectoryOf, type Repository, readSmallFile } from "./ignore.ts";
import { isSafePath, pathUnder, type RawPath, rawPath, readablePath, splitNul, statOf } from "./paths.ts";

/** With a smaller index, of some 200 files, reading the files is as quick. */
const MIN_INDEX_BYTES = 16 * 1024;
const TREE = /^040000 tree (\w{40})/;
/** Files with an attribute that can change their bytes and not their size. Any other conversion shows in the size. */
const CONVERTED = ":(exclude,attr:!filter !working-tree-encoding)";

/**
 * Stores the files whose exact bytes the repository holds, writes `index` in `scratch`, and shows each to `onFile`.
 * Returns the repository's other tracked files, or nothing if it did not help.
 */
export async function seedFromRepository(
  context: SnapshotContext,
  repository: Repository,
  scratch: string,
  onFile: (path: RawPath, stat: Stats) => void,
): Promise<RawPath[] | undefined> {
  const { root, store, limits, hides } = context;
  const written = statOf(join(repository.gitDirectory, "index"));
  if (typeof written === "string" || !written.isFile() || written.size < MIN_INDEX_BYTES) return undefined;
  const read = readerOf(context, repository, scratch);
  const inside = relative(repository.top, root);
  // Git need not write a folder's tree again if it has it. A repository with no commit has none.
  const trees = read(["ls-tree", "-r", "-d", "-z", `HEAD:${inside}`]).then(splitNul, () => []);
  const source = await indexIn(repository, scratch, read);
  const all = parseIndex(source);
  const converted = new Set(
    hasConversions(repository, all) ? splitNul(await read(["ls-files", "-z", "--", CONVERTED])) : [],
  );

  const prefix = inside && rawPath(`${inside}/`);
  const tracked = inside
    ? all.filter(({ path }) => path.startsWith(prefix)).map(({ path, at }) => ({ path: path.slice(prefix.length), at }))
    : all;
  const isSmall = (entry: IndexEntry) => isPlainFile(source, entry) && sizeOf(source, entry) <= limits.fileBytes;
  const entries = tracked.filter((entry) => isSmall(entry) && isSafePath(entry.path) && !hides(entry.path));
  if (!entries.length) return undefined;
  const blobs = entries.map((entry) => blobOf(source, entry));
  const env = { GIT_ALTERNATE_OBJECT_DIRECTORIES: join(scratch, "common/objects") };
  const [sizes, , untouched] = await Promise.all([
    store.gitWithInputFile(["cat-file", "--buffer", "--batch-check=%(objectsize)"], blobs, env).then(linesOf),
    trees.then((lines) => store.packInto([...blobs, ...lines.flatMap((line) => TREE.exec(line)?.[1] ?? [])], env)),
    checkEach(entries, (entry) => {
      const stat = statOf(pathUnder(root, entry.path));
      // A file as new as the index may have changed again within one tick of the clock.
      if (typeof stat === "string" || !isUntouched(source, entry, stat) || stat.ctimeMs >= written.mtimeMs)
        return false;
      onFile(entry.path, stat);
      return !converted.size || !converted.has(prefix + entry.path);
    }),
  ]);
  const exact = entries.filter(
    (entry, position) => untouched[position] && sizeOf(source, entry) === Number(sizes[position]),
  );
  writeFileSync(join(scratch, "index"), buildIndex(source, exact));
  const taken = new Set(exact);
  return tracked.filter((entry) => !taken.has(entry) && isSafePath(entry.path)).map(({ path }) => path);
}

async function checkEach(entries: IndexEntry[], check: (entry: IndexEntry) => boolean): Promise<boolean[]> {
  const results: boolean[] = [];
  // Yields to the event loop, which is also streaming the model's reply.
  for (const entry of entries) if (results.push(check(entry)) % 200 === 1) await setImmediate();
  return results;
}

/** The repository's index, whole and in a version that can be read here. */
async function indexIn(
  { gitDirectory }: Repository,
  scratch: string,
  read: ReturnType<typeof readerOf>,
): Promise<Buffer> {
  const index = readFileSync(join(gitDirectory, "index"));
  if (isSupportedIndex(index) && !readdirSync(gitDirectory).some((name) => name.startsWith("sharedindex.")))
    return index;
  const copy = join(scratch, "original");
  writeFileSync(copy, index);
  await read(["update-index", "--no-split-index", "--index-version=2"], copy);
  return readFileSync(copy);
}

function hasConversions(repository: Repository, entries: IndexEntry[]): boolean {
  const listed = entries.filter(({ path }) => path.endsWith(".gitattributes")).map(({ path }) => readablePath(path));
  const files = [".gitattributes", ...listed].map((path) => join(repository.top, path));
  return [...files, join(commonDirectoryOf(repository), "info/attributes")].some((path) =>
    /filter|working-tree-encoding/.test(readSmallFile(path)),
  );
}

/** Runs git on the repository's data, with a common directory that has none of its settings or hooks. */
function readerOf({ store }: SnapshotContext, repository: Repository, scratch: string) {
  const [real, common] = [commonDirectoryOf(repository), join(scratch, "common")];
  mkdirSync(join(common, "info"), { recursive: true });
  for (const name of ["objects", "refs", "packed-refs"]) symlinkSync(join(real, name), join(common, name));
  writeFileSync(join(common, "info/attributes"), readSmallFile(join(real, "info/attributes")));
  const env = { GIT_DIR: repository.gitDirectory, GIT_COMMON_DIR: common, GIT_WORK_TREE: repository.top };
  return (args: string[], index?: string) => store.git(args, { cwd: repository.top, env, index, timeout: 60_000 });
}
