// What a person has typed and not yet sent. It outlives a reload, and a send goes on after its page is left.

import { useLayoutEffect, useState } from "preact/hooks";
import { viewerName } from "./viewer.ts";

interface MessageDraft {
  text: string;
  /** Messages that have left the box, and that the server has not confirmed. */
  unsent: { text: string; key: string }[];
}

const drafts = new Map<string, MessageDraft>();
const watchers = new Set<(draft: MessageDraft) => void>();

export function useDraft(name: string) {
  const key = `perdure-draft ${viewerName()} ${name}`;
  const [, redraw] = useState<MessageDraft>();
  useLayoutEffect(() => {
    watchers.add(redraw);
    return () => watchers.delete(redraw);
  }, []);
  const read = (): MessageDraft =>
    drafts.get(key) ?? JSON.parse(sessionStorage.getItem(key) ?? '{"text":"","unsent":[]}');
  function change(changes: Partial<MessageDraft>) {
    const draft = { ...read(), ...changes };
    drafts.set(key, draft);
    for (const watcher of watchers) watcher(draft);
    sessionStorage.removeItem(key);
    try {
      if (draft.text || draft.unsent.length) sessionStorage.setItem(key, JSON.stringify(draft));
    } catch {
      // A draft of several megabytes does not fit, and lasts only until the page is reloaded.
    }
  }
  return [read, change] as const;
}
