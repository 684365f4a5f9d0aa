import { codeOf } from "../../core/errors.ts";

/** Up to this many statements run side by side, so that a few sessions never wait for one another. */
const MAX_RUNNING = 4;
const MAX_BATCH = 100;

/**
 * Batches the items that queue behind running statements into one statement, with one round trip and one sync.
 * `sendAll` returns a result for each item, in order. If the server rejects a batch, each item is retried alone.
 */
export function batched<Item, Result>(
  sendOne: (item: Item) => Promise<Result>,
  sendAll: (items: Item[]) => Promise<Result[]>,
) {
  const queue: { item: Item; resolve(result: Promise<Result>): void }[] = [];
  const running = new Set<Promise<unknown>>();

  function next(): void {
    if (running.size >= MAX_RUNNING || !queue.length) return;
    const batch = queue.splice(0, MAX_BATCH);
    const shared = batch.length > 1 ? sendAll(batch.map(({ item }) => item)) : undefined;
    const results = batch.map(({ item, resolve }, place) => {
      const result = shared
        ? shared.then(
            (all) => all[place] as Result,
            // With no answer, the statement may have been committed.
            (error) => (codeOf(error) === "store-unreachable" ? Promise.reject(error) : sendOne(item)),
          )
        : sendOne(item);
      resolve(result);
      return result;
    });
    const done = Promise.allSettled(results).then(() => {
      running.delete(done);
      next();
    });
    running.add(done);
  }

  return {
    send: (item: Item) =>
      new Promise<Result>((resolve) => {
        queue.push({ item, resolve });
        next();
      }),
    /** Resolves when nothing is queued or running. */
    async drained(): Promise<void> {
      while (running.size) await Promise.all(running);
    },
  };
}
