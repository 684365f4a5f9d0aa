import { PerdureError } from "../core/errors.ts";
import { checkOptions } from "../core/options.ts";
import { isCount } from "../tools/retry.ts";
import { MAP_OPTIONS, type MapOptions, type Nested } from "../tools/workflow.ts";
import type { Replay } from "./replay.ts";

const DEFAULT_CONCURRENCY = 10;

/**
 * Runs `each` over the items with limited concurrency. A map logs nothing itself. Each item's calls carry a scope, made
 * of the map's `path` and the item's index, and replay matches them within that scope.
 */
export function mapItems<Item>(
  replay: Replay,
  path: string,
  given: Iterable<Item>,
  each: (item: Item, scope: string, index: number) => unknown,
  options: MapOptions = {},
): Nested<unknown[]> {
  checkOptions(options, MAP_OPTIONS, "ctx.map", "invalid-step");
  const { concurrency = DEFAULT_CONCURRENCY, errors = "fail" } = options;
  const refuse = (need: string) => new PerdureError("invalid-step", `ctx.map needs ${need}.`);
  if (typeof Object(given)[Symbol.iterator] !== "function") throw refuse("an array of items, or another iterable");
  if (!isCount(concurrency)) throw refuse('a whole number from 1 as "concurrency"');
  if (errors !== "fail" && errors !== "collect") throw refuse('"fail" or "collect" as "errors"');

  const items = [...given];
  const results: unknown[] = new Array(items.length);
  let [next, running, isOver] = [0, 0, false];
  let cancel = () => {};
  const promise = new Promise<unknown[]>((resolve, reject) => {
    const end = (settle: () => void) => {
      isOver = true;
      replay.maps.delete(catchUp);
      settle();
    };
    const fill = () => {
      while (!isOver && next < items.length && running < concurrency) void start(next++);
      if (!running) end(() => resolve(results));
    };
    /** If the log was written with more concurrency, replay has to start extra items. */
    const catchUp = () => {
      if (next >= items.length || next > replay.lastItemOf(path)) return false;
      void start(next++);
      return true;
    };
    async function start(index: number): Promise<void> {
      running++;
      try {
        const value = await (async () => each(items[index] as Item, `${path}.${index}`, index))();
        results[index] = errors === "collect" ? { status: "fulfilled", value } : value;
      } catch (reason) {
        if (errors === "fail") end(() => reject(reason));
        results[index] = { status: "rejected", reason };
      }
      running--;
      fill();
    }
    cancel = () => {
      end(() => reject(new PerdureError("cancelled", "The map was cancelled.")));
      replay.cancelWithin(`${path}.`);
    };
    replay.maps.add(catchUp);
    fill();
  });
  promise.catch(() => {});
  return Object.assign(promise, { cancel });
}
