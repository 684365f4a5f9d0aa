import { hash } from "node:crypto";
import type { SessionContext } from "../../index.ts";
import type { Note } from "../../tools/extension.ts";

/**
 * Adds a retraction for each earlier topic that is now gone, since nothing can be removed from the prompt. A topic must
 * read as the subject of a sentence.
 */
export async function withRetractions(ctx: SessionContext, namespace: string, notes: Note[]): Promise<Note[]> {
  const earlierTopics = ctx.recall<string[]>(namespace) ?? [];
  const topics = notes.map(({ topic }) => topic);
  const all = [...new Set([...earlierTopics, ...topics])];
  if (all.length > earlierTopics.length) await ctx.remember(namespace, all);
  const gone = earlierTopics.filter((topic) => !topics.includes(topic));
  return [...notes, ...gone.map((topic) => ({ topic, text: `${topic}: removed. What it said no longer applies.` }))];
}

/** Returns a `notice` that shows each text once per session, though files are checked before every step. */
export function noticeOncePerSession(): (ctx: SessionContext, text: string) => void {
  const shown = new Set<string>();
  return (ctx, text) => {
    const key = `${ctx.session.id} ${text}`;
    if (!shown.has(key)) ctx.notice(text);
    shown.add(key);
  };
}

/** Shows each text once across all sessions. Use it for things that are not errors, and so may never be changed. */
export async function noticeOnceEver(ctx: SessionContext, texts: string[]): Promise<void> {
  const { documents, session } = ctx;
  for (const text of texts) {
    const key = `said/${hash("sha256", text)}`;
    if ((await documents.get(session.tenant, key)) !== undefined) continue;
    ctx.notice(text);
    await documents.swap(session.tenant, key, undefined, "said");
  }
}
