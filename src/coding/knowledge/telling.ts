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
