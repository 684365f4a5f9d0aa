import { connect } from "../src/client/client.ts";
import { newId } from "../src/client/session.ts";
import { type HttpOptions, Transport } from "../src/client/transport.ts";

const TOKEN = "perdure-token";
/** Changes at each sign-out, in the storage that all tabs share. A tab keeps its own copy, to notice even if it was asleep. */
const SIGNED_OUT = "perdure-signed-out";

/** The token lasts as long as the tab, and is sent only in a header. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN) ?? "",
  set: (value: string) => sessionStorage.setItem(TOKEN, value),
};

/** Drops the token and the drafts if any tab has signed out since this one last looked. Says whether it did. */
function followSignOut(): boolean {
  const latest = localStorage.getItem(SIGNED_OUT);
  if (latest === null || latest === sessionStorage.getItem(SIGNED_OUT)) return false;
  sessionStorage.clear();
  sessionStorage.setItem(SIGNED_OUT, latest);
  return true;
}

function reloadIfSignedOut(): void {
  if (followSignOut()) location.reload();
}

followSignOut();
addEventListener("storage", reloadIfSignedOut);
addEventListener("pageshow", reloadIfSignedOut);

export function signOut(): void {
  localStorage.setItem(SIGNED_OUT, newId());
  reloadIfSignedOut();
}

/** The server said no. After any other error, a request may still have taken effect. */
export const isRefusal = (error: unknown) => Object(error).status >= 400 && Object(error).status < 500;

/** The request got no answer, or only that of a proxy in front of the server. */
export function isUnreachable(error: unknown): boolean {
  const { status, code } = Object(error);
  return status === 0 || (status >= 502 && status <= 504 && code === "unexpected");
}

export interface Address {
  tenant: string;
  session: string;
}

/** Pages try again by themselves, and say so while they do, so a request is made once. */
function optionsFor(tenant?: string) {
  return {
    url: new URL(".", location.href).href,
    token: token.get,
    retries: 0,
    fetch(url: string, init: RequestInit) {
      const headers = new Headers(init.headers);
      if (tenant) headers.set("perdure-tenant", tenant);
      return fetch(url, { ...init, headers });
    },
  };
}

export const get = <T>(path: string[], call?: HttpOptions, tenant?: string) =>
  new Transport(optionsFor(tenant)).json<T>("GET", path, call);

export const post = <T>(path: string[], call?: HttpOptions, tenant?: string) =>
  new Transport(optionsFor(tenant)).json<T>("POST", path, call);

export const postTo = ({ tenant, session }: Address, path: string[], body: object = {}, key?: string) =>
  post(["sessions", session, ...path], { body, key }, tenant);

/** Calls one of the routes that the server has for the console's view of a session. */
export const getAbout = <T>({ tenant, session }: Address, path: string[], call?: HttpOptions) =>
  get<T>(["console", "sessions", session, ...path], call, tenant);

export const postAbout = <T>({ tenant, session }: Address, path: string[], body: object) =>
  post<T>(["console", "sessions", session, ...path], { body }, tenant);

export const remote = ({ tenant, session }: Address) => connect(optionsFor(tenant)).session(session);
