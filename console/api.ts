import { connect } from "../src/client/client.ts";
import { type Call, Transport } from "../src/client/transport.ts";

const TOKEN = "perdure-token";

/** The token lasts as long as the tab, and is sent only in a header. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN) ?? "",
  set: (value: string) => sessionStorage.setItem(TOKEN, value),
};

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

export const get = <T>(path: string[], call?: Call, tenant?: string) =>
  new Transport(optionsFor(tenant)).json<T>("GET", path, call);

export const post = <T>(path: string[], call?: Call, tenant?: string) =>
  new Transport(optionsFor(tenant)).json<T>("POST", path, call);

export const postTo = ({ tenant, session }: Address, path: string[], body: object = {}, key?: string) =>
  post(["sessions", session, ...path], { body, key }, tenant);

export const remote = ({ tenant, session }: Address) => connect(optionsFor(tenant)).session(session);
