// A session and its children as JSON Lines: a header, then each session with its events and inbox, then a trailer.

import { createHash } from "node:crypto";
import type { SessionRow, Store } from "../store/store.ts";
import { eventsOf, treeOf } from "../store/walk.ts";

export const EXPORT_VERSION = 1;

/** Some readers treat these as line ends, and some terminals as control codes. */
const UNSAFE = /[\u007f-\u009f\u2028\u2029]/g;

/** The lines of a session's export, with no line ends. */
export async function* exportSession(store: Store, root: SessionRow): AsyncGenerator<string> {
  const digest = createHash("sha256");
  for await (const record of recordsOf(store, root)) {
    const line = JSON.stringify(record);
    digest.update(line);
    yield line.replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
  }
  yield JSON.stringify({ end: digest.digest("hex") });
}

async function* recordsOf(store: Store, root: SessionRow): AsyncGenerator<object> {
  yield { perdure: "export", version: EXPORT_VERSION };
  for (const row of await treeOf(store, root)) {
    const { id, name, wakeAt, index } = row;
    yield { session: { id, name, parent: row === root ? undefined : row.parent, wakeAt, index } };
    // An owner may be moving entries into the log, so repeat until the log did not grow while the inbox was read.
    let entries: object[];
    let head = 0;
    do {
      for await (const { data, content, ...envelope } of eventsOf(store, row, head)) {
        head = envelope.seq;
        yield { ...envelope, data: JSON.parse(data), content: content && JSON.parse(content) };
      }
      entries = [...(await store.takenKeys(row)).map((key) => ({ key })), ...(await store.inbox(row))];
    } while ((await store.read(row, head, 1)).length > 0);
    for (const inbox of entries) yield { inbox };
  }
}
