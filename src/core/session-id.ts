import { hash } from "node:crypto";
import type { Event } from "./events.ts";

/** The id that tools see as `session.id`. It does not reveal the session's key. */
export const opaqueId = (key: string) => hash("sha256", key).slice(0, 32);

/** The opaque id of the session that has this log. */
export function sessionIdOf(events: readonly Event[]): string {
  const keys = events.flatMap(({ type, data }) =>
    type === "session.created" || type === "session.forked" ? [data.key] : [],
  );
  return opaqueId(keys.at(-1) ?? "");
}
