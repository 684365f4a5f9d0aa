import { useEffect, useRef, useState } from "preact/hooks";
import { pause } from "../src/client/transport.ts";
import type { Listing } from "../src/host/lists.ts";
import { get, isUnreachable } from "./api.ts";
import { useKept } from "./kept.ts";
import { href, type Query } from "./place.ts";

export interface Loaded<T> {
  value?: T;
  error?: Error & { status?: number };
  /** The value was loaded for an earlier key. */
  stale: boolean;
  reload(): void;
}

export const LIVE_MS = 2000;
const SLOWEST_MS = 10_000;

/**
 * Loads a value whenever `key` changes, and again at intervals while the tab shows. The last value outlasts an error.
 * With `every` as 0, it tries again only while the server is unreachable.
 * A change of `extent`, such as the number of pages, also loads it again, but does not make it stale.
 */
export function useLoaded<T>(
  load: (signal: AbortSignal) => Promise<T>,
  key: unknown,
  every = LIVE_MS,
  extent?: unknown,
): Loaded<T> {
  const asked = JSON.stringify(key);
  const [state, setState] = useState<{ value?: T; valueFor?: string; error?: Error; errorFor?: string }>({});
  const again = useRef({ wanted: false, wake() {} });
  useEffect(() => {
    const left = new AbortController();
    const { signal } = left;
    const turn = again.current;
    async function keepLoading() {
      while (!signal.aborted) {
        turn.wanted = false;
        const began = performance.now();
        const outcome = await load(signal).then(
          (value) => ({ value, valueFor: asked, error: undefined }),
          (error) => ({ error, errorFor: asked }),
        );
        if (signal.aborted) return;
        setState((last) => ({ ...last, ...outcome }));
        const interval = isUnreachable(outcome.error) ? LIVE_MS : every;
        // What is slow to load, such as a search of a large store, is asked for less often.
        const rest = Math.max(interval, Math.min(SLOWEST_MS, 5 * (performance.now() - began)));
        while (!turn.wanted && !signal.aborted) {
          await new Promise<void>((resolve) => {
            turn.wake = resolve;
            if (interval) pause(rest).then(resolve);
          });
          turn.wanted ||= !document.hidden;
        }
      }
    }
    keepLoading();
    return () => left.abort();
  }, [asked, JSON.stringify(extent)]);
  function reload() {
    again.current.wanted = true;
    again.current.wake();
  }
  const { value, valueFor, error, errorFor } = state;
  return { value, error: errorFor === asked ? error : undefined, stale: valueFor !== asked, reload };
}

/** A live list of sessions, which `more` makes a page longer. */
export function useListing(name: "sessions" | "inbox", query: Query = {}) {
  const [pages, setPages] = useKept(`pages ${href([name], query)}`, 1);
  async function load(signal: AbortSignal) {
    const all: Listing = { sessions: [] };
    for (let page = 0; page < pages && (page === 0 || all.next); page++) {
      const found = await get<Listing>(["console", name], { query: { ...query, cursor: all.next }, signal });
      all.sessions.push(...found.sessions);
      all.next = found.next;
    }
    return all;
  }
  return { ...useLoaded(load, query, LIVE_MS, pages), more: () => setPages(pages + 1) };
}

/** Something that a person sets off. It runs once at a time, and keeps its error to be shown. */
export function useAction() {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  async function run(action: () => Promise<unknown>) {
    if (state.busy) return;
    setState({ busy: true });
    try {
      await action();
      setState({ busy: false });
    } catch (error) {
      setState({ busy: false, error: error as Error });
    }
  }
  return { ...state, run };
}
