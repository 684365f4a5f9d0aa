// What a session may do for those who have written to it. Like taint, this only narrows: once someone's words are in
// the conversation, any later call may be their doing.

import { DEFAULT_TENANT } from "../runtime/creation.ts";
import { runOf } from "../runtime/run.ts";
import type { Documents, SessionKey } from "../store/store.ts";
import type { SessionContext } from "../tools/context.ts";
import type { Extension } from "../tools/extension.ts";
import type { Tool } from "../tools/tool.ts";
import { type Caller, isOperator } from "./caller.ts";
import { Shelf } from "./documents.ts";

/** A tool must be on every list. A session with any rights at all, even no list, stays inside its sandbox. */
type Rights = (readonly string[])[];

const shelfOf = (documents: Documents) => new Shelf<Rights>(documents, "rights");

export const isListed = (tools: readonly string[], name: string) =>
  tools.some((entry) => (entry.endsWith("*") ? name.startsWith(entry.slice(0, -1)) : name === entry));

/** Holds a session to a caller's rights. Await it before anything of theirs reaches the inbox. */
export async function narrow(documents: Documents, session: SessionKey, caller: Caller): Promise<void> {
  const { tools } = caller;
  if (isOperator(caller) || (!tools && session.tenant !== DEFAULT_TENANT)) return;
  await shelfOf(documents).update(session.id, (lists = []) =>
    !tools || lists.some((list) => list.join() === tools.join()) ? lists : [...lists, tools],
  );
}

/** A fork has its original's conversation, and so its rights. */
export async function inherit(documents: Documents, original: SessionKey, fork: SessionKey): Promise<void> {
  const lists = await shelfOf(documents).get(original.id);
  if (lists) await shelfOf(documents).update(fork.id, (own = []) => [...own, ...lists]);
}

/** The coding agent's ways out. A person's approval opens them, so that person has to be the operator. */
async function leavesSandbox(tool: Tool, input: unknown, ctx: SessionContext): Promise<boolean> {
  if (tool.name === "allow_hosts" || (tool.name === "bash" && Object(input).outside)) return true;
  const verdict = tool.name === "job" ? await tool.permit?.(input, ctx) : undefined;
  if (verdict?.verdict === "ask" && !verdict.rules) return true;
  // These ask of their own accord only to cross the sandbox.
  return ["bash", "read", "grep", "glob"].includes(tool.name) && (await tool.permit?.(input, ctx))?.verdict === "ask";
}

/** Events that bring nothing from a caller. */
const OWN_WORK = /^(model\.|call\.|context\.|note\.|record$)/;

const lastRead = new WeakMap<object, { seq: number; lists: Rights | undefined }>();

/** Rights narrow before a caller's words reach the inbox, so they are read again only once the log has more of those. */
async function rightsOf(ctx: SessionContext): Promise<Rights | undefined> {
  const { state, journal } = runOf(ctx);
  const { seq } = state;
  const last = lastRead.get(ctx.session);
  const stands = last && (await ctx.events(last.seq)).every(({ type }) => OWN_WORK.test(type));
  const lists = stands ? last.lists : await shelfOf(ctx.documents).get(journal.row.id);
  lastRead.set(ctx.session, { seq, lists });
  return lists;
}

export const rights: Extension = {
  async permit({ tool, input }, ctx) {
    // A child's calls are put to the extensions of its root too.
    if (ctx.parent) return undefined;
    const lists = await rightsOf(ctx);
    if ((lists || ctx.session.tenant !== DEFAULT_TENANT) && (await leavesSandbox(tool, input, ctx))) {
      return { verdict: "deny", reason: "Only the operator's own sessions may go beyond the sandbox." };
    }
    if (!lists || lists.every((tools) => isListed(tools, tool.name))) return undefined;
    return { verdict: "deny", reason: `A user of this session has no right to ${tool.name}.` };
  },
};
