import { useRef, useState } from "preact/hooks";
import { newId } from "../../src/client/session.ts";
import { isRefusal } from "../api.ts";
import { useDraft } from "../drafts.ts";
import { Icon } from "./icon.tsx";
import { Problem } from "./states.tsx";

interface Props {
  /** Names the draft, which lasts until the tab closes or signs out. */
  name: string;
  placeholder: string;
  autofocus?: boolean;
  /** A message keeps its `key`, so that sending it again after an error cannot deliver it twice. */
  onSend(text: string, key: string): Promise<unknown>;
}

export function Composer({ name, placeholder, autofocus, onSend }: Props) {
  const [draft, change] = useDraft(name);
  const [error, setError] = useState<Error>();
  const [isSending, setSending] = useState(false);
  const box = useRef<HTMLTextAreaElement>(null);

  /** Sends in order, including what is added meanwhile. */
  async function sendUnsent() {
    setSending(true);
    setError(undefined);
    try {
      for (let next = draft().unsent[0]; next; next = draft().unsent[0]) {
        const { text, key } = next;
        await onSend(text, key);
        change({ unsent: draft().unsent.filter((message) => message.key !== key) });
      }
    } catch (error) {
      setError(error as Error);
      if (isRefusal(error)) takeBack();
    }
    setSending(false);
  }
  function takeBack() {
    const texts = [...draft().unsent, draft()].map(({ text }) => text);
    change({ text: texts.filter(Boolean).join("\n"), unsent: [] });
  }
  function submit(event: Event) {
    event.preventDefault();
    const { text, unsent } = draft();
    if (text.trim()) change({ text: "", unsent: [...unsent, { text, key: newId() }] });
    if (!isSending) sendUnsent();
    box.current?.focus();
  }
  function edit() {
    takeBack();
    setError(undefined);
    box.current?.focus();
  }

  const { text, unsent } = draft();
  return (
    <form class="composer" onSubmit={submit}>
      <Problem error={error} />
      {unsent.length > 0 && (
        <div class="unsent">
          <small class="clipped" role="status">
            {isSending ? "Sending" : "Not confirmed"}: {unsent.map(({ text }) => text).join(" · ")}
          </small>
          {!isSending && (
            <>
              <button type="button" onClick={() => sendUnsent().then(() => box.current?.focus())}>
                Send again
              </button>
              <button type="button" onClick={edit}>
                Edit
              </button>
            </>
          )}
        </div>
      )}
      <div class="card">
        <textarea
          ref={box}
          rows={1}
          aria-label="Message"
          placeholder={placeholder}
          autofocus={autofocus}
          value={text}
          onInput={({ currentTarget }) => change({ text: currentTarget.value })}
          onKeyDown={(event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && submit(event)}
        />
        <button type="submit" class="primary" aria-label="Send" disabled={!text.trim()}>
          <Icon name="send" />
        </button>
      </div>
    </form>
  );
}
