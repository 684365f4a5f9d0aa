// Where the person is. All of it is in the URL's fragment, so any view can be linked to, and Back works.

import { useLayoutEffect, useState } from "preact/hooks";
import { newId } from "../src/client/session.ts";
import { type Address, token } from "./api.ts";

export type Query = Record<string, string | undefined>;

export interface Place {
  path: string[];
  query: Query;
  /** What this history entry remembers besides its address. See `kept.ts`. */
  kept: Record<string, unknown>;
}

/** The browser stores this with each history entry. */
interface HistoryEntry {
  id: string;
  /** The parts of the query that `open` set, if it made the entry. */
  opened?: string[];
}

const KEPT = "perdure-kept";
const ENTRIES_KEPT = 100;
const keptByEntry = new Map<string, Place["kept"]>(JSON.parse(sessionStorage.getItem(KEPT) ?? "[]"));
const watchers = new Set<(place: Place) => void>();
let place = read();

addEventListener("popstate", onNavigation);
addEventListener("pagehide", () => sessionStorage.setItem(KEPT, JSON.stringify([...keptByEntry].slice(-ENTRIES_KEPT))));

export const here = () => place;

export function href(path: string[], query: Query = {}): string {
  const search = new URLSearchParams(Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : [])));
  return `#/${path.map(encodeURIComponent).join("/")}${search.size ? `?${search}` : ""}`;
}

export const sessionHref = ({ tenant, session }: Address, query?: Query) => href(["sessions", tenant, session], query);

/** The address of this page with part of its query changed. */
export const hrefWith = (change: Query) => href(place.path, { ...place.query, ...change });

/** Changes part of the query, such as a filter, and adds nothing to the history. */
export function replaceQuery(change: Query): void {
  history.replaceState(history.state, "", hrefWith(change));
  onNavigation();
}

/** Changes part of the query to show another view, such as a tab or a step. Back undoes it. */
export function open(change: Query): void {
  if (hrefWith(change) === hrefWith({})) return;
  history.pushState({ id: newId(), opened: Object.keys(change) } satisfies HistoryEntry, "", hrefWith(change));
  onNavigation();
}

/** Undoes `open`: by going back, or by dropping these parts of the query if the view was reached by its address. */
export function close(...names: string[]): void {
  if ((history.state as HistoryEntry).opened?.some((name) => names.includes(name))) history.back();
  else replaceQuery(Object.fromEntries(names.map((name) => [name, undefined])));
}

export function usePlace(): Place {
  const [, show] = useState(place);
  useLayoutEffect(() => {
    watchers.add(show);
    return () => watchers.delete(show);
  }, []);
  return place;
}

function onNavigation(): void {
  place = read(place);
  for (const watcher of watchers) watcher(place);
}

function read(previous?: Place): Place {
  const given = /^#token=(.+)/.exec(location.hash)?.[1];
  if (given) {
    token.set(decoded(given));
    history.replaceState(null, "", "#/sessions");
  }
  if (!history.state) history.replaceState({ id: newId() } satisfies HistoryEntry, "");
  const { id }: HistoryEntry = history.state;
  const [route = "", search] = location.hash.slice(1).split("?");
  const path = route.split("/").filter(Boolean).map(decoded);
  // A new entry on the same page starts as that page was.
  const kept = keptByEntry.get(id) ?? (previous && href(previous.path) === href(path) ? { ...previous.kept } : {});
  keptByEntry.set(id, kept);
  return { path, query: Object.fromEntries(new URLSearchParams(search)), kept };
}

function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
