import { createHash } from "node:crypto";
import type { Setup } from "../../context/prompt.ts";

/** What every provider accepts as a tool's name. */
const LEGAL = /^[A-Za-z_][\w-]{0,63}$/;
const ADAPTED = /_x[0-9a-f]{10}$/;

const digest = (name: string) => createHash("sha256").update(name, "utf16le").digest("hex");

/**
 * A name that providers accept. It depends on no other name, so adding a tool never renames one in the history. A name
 * that already looks adapted is adapted too, so two names never collide.
 */
export function apiName(name: string, legal = LEGAL): string {
  if (legal.test(name) && !ADAPTED.test(name)) return name;
  const readable = name.replace(/[^\w-]/g, "_").replace(/^(?=[\d-])/, "_");
  return `${readable.slice(0, 52)}_x${digest(name).slice(0, 10)}`;
}

export const apiSessionId = (session: string) => apiName(session, /^[\w-]{1,64}$/);

/** The tool that the model meant. An unknown name is kept, for the gateway to reject. */
export function toolNamed({ tools }: Setup, given: string): string {
  return ADAPTED.test(given) ? (tools.find(({ name }) => apiName(name) === given)?.name ?? given) : given;
}

/** OpenAI refuses a longer id, which another provider may have made. */
export const apiCallId = (id: string) => (id.length <= 40 ? id : `call_${digest(id).slice(0, 32)}`);
