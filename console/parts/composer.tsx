import { useState } from "preact/hooks";
import { newId } from "../../src/client/session.ts";
import { useAction } from "../loading.ts";
import { Icon } from "./icon.tsx";
import { Problem } from "./states.tsx";

interface Props {
  placeholder: string;
  autofocus?: boolean;
  /** `key` stays the same while the words do, so that sending again after a fault cannot deliver them twice. */
  onSend(text: string, key: string): Promise<unknown>;
}

const draftOf = (text: string) => ({ text, key: newId() });

export function Composer({ placeholder, autofocus, onSend }: Props) {
  const [draft, setDraft] = useState(() => draftOf(""));
  const { busy, error, run } = useAction();
  function send(event: Event) {
    event.preventDefault();
    if (!draft.text.trim()) return;
    run(async () => {
      await onSend(draft.text, draft.key);
      setDraft((latest) => (latest === draft ? draftOf("") : latest));
    });
  }
  return (
    <form class="composer" onSubmit={send}>
      <Problem error={error} />
      <div class="card">
        <textarea
          rows={1}
          aria-label="Message"
          placeholder={placeholder}
          autofocus={autofocus}
          value={draft.text}
          onInput={({ currentTarget }) => setDraft(draftOf(currentTarget.value))}
          onKeyDown={(event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && send(event)}
        />
        <button type="submit" class="primary" aria-label="Send" disabled={busy || !draft.text.trim()}>
          <Icon name="send" />
        </button>
      </div>
    </form>
  );
}
