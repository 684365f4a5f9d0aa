// Search in names, or in what was said. The server reads only so much for each request, so this asks again as results
// come in.

import { useMemo } from "preact/hooks";
import type { Listing } from "../src/host/lists.ts";
import { get } from "./api.ts";
import { useKept } from "./kept.ts";
import { useLoaded } from "./loading.ts";
import { href, type Query } from "./place.ts";

/** One round of the search ends after this many requests, or with this many matches. */
const REQUESTS = 20;
const MATCHES = 50;

export function useSearch(filter: "search" | "said", text: string | undefined, filters: Query) {
  const query = { ...filters, [filter]: text };
  const key = href([filter], query);
  const pages = useMemo((): Listing[] => [], [key]);
  const [limits, setLimits] = useKept(key, { requests: REQUESTS, matches: MATCHES });
  const sessions = pages.flatMap((page) => page.sessions);
  const hasMore = Boolean(text) && (!pages.length || pages.at(-1)?.next !== undefined);
  const isSearching = hasMore && pages.length < limits.requests && sessions.length < limits.matches;
  async function loadPage(signal: AbortSignal) {
    const cursor = pages.at(-1)?.next;
    if (isSearching) pages.push(await get(["console", "sessions"], { query: { ...query, cursor }, signal }));
  }
  const { error } = useLoaded(loadPage, key, 0, [pages.length, isSearching]);
  const more = () => setLimits({ requests: pages.length + REQUESTS, matches: sessions.length + MATCHES });
  return { sessions, error, isSearching: isSearching && !error, more: hasMore && !isSearching ? more : undefined };
}
