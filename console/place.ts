// Where the person is. All of it is in the URL's fragment, so any view can be linked to, and Back works.

import { useEffect, useState } from "preact/hooks";
import { type Address, token } from "./api.ts";

export type Query = Record<string, string | undefined>;

export interface Place {
  path: string[];
  query: Query;
}

export function href(path: string[], query: Query = {}): string {
  const search = new URLSearchParams(Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : [])));
  return `#/${path.map(encodeURIComponent).join("/")}${search.size ? `?${search}` : ""}`;
}

export const sessionHref = ({ tenant, session }: Address, query?: Query) => href(["sessions", tenant, session], query);

/** Changes part of the query, and adds nothing to the history. */
export function refine(change: Query): void {
  const { path, query } = current();
  location.replace(href(path, { ...query, ...change }));
}

export function usePlace(): Place {
  const [place, setPlace] = useState(current);
  useEffect(() => {
    const move = () => setPlace(current());
    addEventListener("hashchange", move);
    return () => removeEventListener("hashchange", move);
  }, []);
  return place;
}

function current(): Place {
  const given = /^#token=(.+)/.exec(location.hash)?.[1];
  if (given) {
    token.set(decoded(given));
    history.replaceState(null, "", "#/sessions");
  }
  const [path = "", search] = location.hash.slice(1).split("?");
  const query = Object.fromEntries(new URLSearchParams(search));
  return { path: path.split("/").filter(Boolean).map(decoded), query };
}

function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
