import { createHash } from "node:crypto";
import type { SessionContext } from "../../index.ts";
import type { Note } from "../../tools/extension.ts";

/**
 * Adds a note for each topic that the model was once told of and that is now gone, since a prompt only grows.
 * A topic has to read as the subject of a sentence.
 */
export async function withRetractions(ctx: SessionContext, namespace: string, notes: Note[]): Promise<Note[]> {
  const told = ctx.recall<string[]>(namespace) ?? [];
  const topics = notes.map(({ topic }) => topic);
  const all = [...new Set([...told, ...topics])];
  if (all.length > told.length) await ctx.remember(namespace, all);
  const gone = told.filter((topic) => !topics.includes(topic));
  return [...notes, ...gone.map((topic) => ({ topic, text: `${topic}: removed. What it said no longer applies.` }))];
}

/** Makes a `notice` that says each thing once to a session, though files are looked at before every step. */
export function noticeOnce(): (ctx: SessionContext, text: string) => void {
  const said = new Set<string>();
  return (ctx, text) => {
    const key = `${ctx.session.id} ${text}`;
    if (!said.has(key)) ctx.notice(text);
    said.add(key);
  };
}

/** Says each thing once for all sessions. It is for what is no mistake, and so may stay as it is for good. */
export async function sayOnce(ctx: SessionContext, texts: string[]): Promise<void> {
  const { documents, session } = ctx;
  for (const text of texts) {
    const key = `said/${createHash("sha256").update(text).digest("hex")}`;
    if ((await documents.get(session.tenant, key)) !== undefined) continue;
    ctx.notice(text);
    await documents.swap(session.tenant, key, undefined, "said");
  }
}
