// What a session may do, given everyone who has written to it. Like taint, this only narrows: once someone's message is
// in the conversation, any later call may be their doing.

import { DEFAULT_TENANT } from "../core/tenant.ts";
import { runOf } from "../runtime/run.ts";
import type { Documents, SessionKey } from "../store/store.ts";
import type { SessionContext } from "../tools/context.ts";
import type { Extension } from "../tools/extension.ts";
import type { Tool } from "../tools/tool.ts";
import { type Caller, isOperator } from "./caller.ts";
import { JsonDocuments } from "./documents.ts";

/** A tool must be on every list. A session with any rights at all, even no list, stays inside its sandbox. */
type Rights = (readonly string[])[];

const storedRights = (documents: Documents) => new JsonDocuments<Rights>(documents, "rights");

export const isListed = (tools: readonly string[], name: string) =>
  tools.some((entry) => (entry.endsWith("*") ? name.startsWith(entry.slice(0, -1)) : name === entry));

/** Restricts a session to a caller's rights. Await it before anything of theirs reaches the inbox. */
export async function narrowRights(documents: Documents, session: SessionKey, caller: Caller): Promise<void> {
  const { tools } = caller;
  if (isOperator(caller) || (!tools && session.tenant !== DEFAULT_TENANT)) return;
  await storedRights(documents).update(session.id, (lists = []) =>
    !tools || lists.some((list) => list.join() === tools.join()) ? lists : [...lists, tools],
  );
}

/** A fork has its original's conversation, and so its rights. */
export async function inheritRights(documents: Documents, original: SessionKey, fork: SessionKey): Promise<void> {
  const lists = await storedRights(documents).get(original.id);
  if (lists) await storedRights(documents).update(fork.id, (own = []) => [...own, ...lists]);
}

/**
 * Whether a call of the coding agent would leave the sandbox. An approval allows that, so only the operator may give
 * it.
 */
async function leavesSandbox(tool: Tool, input: unknown, ctx: SessionContext): Promise<boolean> {
  if (tool.name === "allow_hosts" || (tool.name === "bash" && Object(input).outside)) return true;
  const verdict = tool.name === "job" ? await tool.permit?.(input, ctx) : undefined;
  if (verdict?.verdict === "ask" && !verdict.rules) return true;
  // These tools only ask when a call would leave the sandbox.
  return ["bash", "read", "grep", "glob"].includes(tool.name) && (await tool.permit?.(input, ctx))?.verdict === "ask";
}

/** Events that bring nothing from a caller. */
const OWN_WORK = /^(model\.|call\.|context\.|note\.|record$)/;

const lastRead = new WeakMap<object, { seq: number; lists: Rights | undefined }>();

/** Rights narrow before a caller's entry reaches the inbox, so they are only read again once the log has a new one. */
async function rightsOf(ctx: SessionContext): Promise<Rights | undefined> {
  const { state, journal } = runOf(ctx);
  const { seq } = state;
  const last = lastRead.get(ctx.session);
  const isUnchanged = last && (await ctx.events(last.seq)).every(({ type }) => OWN_WORK.test(type));
  const lists = isUnchanged ? last.lists : await storedRights(ctx.documents).get(journal.row.id);
  lastRead.set(ctx.session, { seq, lists });
  return lists;
}

export const rights: Extension = {
  async permit({ tool, input }, ctx) {
    // A child's calls are checked by its root's extensions too.
    if (ctx.parent) return undefined;
    const lists = await rightsOf(ctx);
    if ((lists || ctx.session.tenant !== DEFAULT_TENANT) && (await leavesSandbox(tool, input, ctx))) {
      return { verdict: "deny", reason: "Only the operator's own sessions may go beyond the sandbox." };
    }
    if (!lists || lists.every((tools) => isListed(tools, tool.name))) return undefined;
    return { verdict: "deny", reason: `A user of this session has no right to ${tool.name}.` };
  },
};
