// A net change for review: every file with its line counts at once, and each file's hunks on request.

import { type RawPath, readablePath, splitNul } from "../../workspace/paths.ts";
import { blobId, type FileEntry, type SnapshotStore } from "../../workspace/store.ts";
import type { NetChange } from "./diff.ts";
import { type ChangedFile, describeChange } from "./files.ts";

export interface ReviewedFile extends Omit<ChangedFile, "presumed"> {
  /** Identifies the old and new contents, so it changes whenever the diff does. */
  version: string;
  linesAdded: number;
  linesRemoved: number;
  binary?: true;
  /** Its permission bits in octal, or `link`, before and after. Absent if they stayed, or a plain file came or went. */
  modes?: [string?, string?];
}

/** A file's hunks, as in a unified diff. */
export interface Hunks {
  text: string;
  /** The hunks were truncated. */
  cut?: true;
}

const MAX_HUNK_BYTES = 2 ** 20;
const NOTHING = Buffer.alloc(0);
const PLAIN = ["--no-ext-diff", "--no-textconv"];

export async function filesOf(net: NetChange): Promise<ReviewedFile[]> {
  const counts = await countsOf(net);
  const before = new Map(net.changes.map((change) => [change.path, change.before]));
  const renamed = new Set(Array.from(counts.values(), ({ from }) => from));
  return net.changes
    .filter(({ path }) => !renamed.has(path))
    .map((change) => {
      const { from, added = "0", removed = "0" } = counts.get(change.path) ?? {};
      const entries = [before.get(from ?? change.path), change.after] as const;
      return {
        ...describeChange(change),
        ...(from && { change: "moved", from: readablePath(from) }),
        version: entries.map((entry) => entry?.blob ?? blobId(NOTHING)).join("-"),
        linesAdded: Number(added) || 0,
        linesRemoved: Number(removed) || 0,
        binary: added === "-" || undefined,
        modes: modesOf(...entries),
      };
    });
}

/** By path. Git gives a dash for the counts of a binary file, and a renamed file's two names as items of their own. */
async function countsOf({ snapshots, from, to }: NetChange) {
  const args = ["diff-tree", "-r", "-z", "--numstat", "--find-renames", ...PLAIN, `${from}:files`, `${to}:files`];
  const items = splitNul(await snapshots.context.store.git(args)).reverse();
  const counts = new Map<RawPath | undefined, { added?: string; removed?: string; from?: RawPath }>();
  while (items.length) {
    const [, added, removed, path] = /^(.+?)\t(.+?)\t(.*)$/s.exec(items.pop() ?? "") ?? [];
    const from = path ? undefined : items.pop();
    counts.set(path || items.pop(), { added, removed, from });
  }
  return counts;
}

function modesOf(before?: FileEntry, after?: FileEntry): ReviewedFile["modes"] {
  const [old, current] = [before, after].map((entry) => entry?.mode.toString(8));
  const isNotable = old && current ? old !== current : (old ?? current) === "link";
  return isNotable ? [old, current] : undefined;
}

/** `version` must come from `filesOf`, since a store also holds content that no diff may show. */
export async function hunksOf(store: SnapshotStore, version: string): Promise<Hunks> {
  await store.putLoose(NOTHING);
  const patch = await store.git(["diff", ...PLAIN, ...version.split("-")]);
  const start = patch.indexOf("\n@@ ") + 1 || patch.length;
  const end = start + MAX_HUNK_BYTES;
  return { text: patch.toString("utf8", start, end), cut: end < patch.length || undefined };
}
