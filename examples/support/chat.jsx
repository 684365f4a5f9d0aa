import { Chat, useChat } from "@ai-sdk/react";
import { DefaultChatTransport, getToolName, isToolUIPart } from "ai";
import { useEffect } from "react";

/** Made here, and not by `useChat`, whose own would show a reply twice when it resumes after a lost connection. */
export function chatOf(id, messages, headers) {
  const transport = new DefaultChatTransport({
    api: "/v1/chat",
    headers,
    prepareSendMessagesRequest: ({ id, messages, trigger, messageId }) => ({
      body: { id, trigger, messageId, message: messages.at(-1) },
    }),
    prepareReconnectToStreamRequest: ({ api, id }) => ({ api: `${api}/${id}/stream?replay=true` }),
  });
  return new Chat({ id, messages, transport });
}

export function Conversation({ chat, headers }) {
  const { id, messages, status, error, sendMessage, resumeStream, regenerate } = useChat({ chat, resume: true });
  const last = messages.at(-1);
  const isOpen = status === "submitted" || status === "streaming";
  // Sending a message again is safe, since the server takes each id once.
  const isUnsent = last?.role === "user" && error instanceof TypeError;
  const retry = isUnsent ? sendMessage : last?.metadata?.resume ? resumeStream : undefined;
  const isBusy = isOpen || retry !== undefined;

  useEffect(() => {
    if (isOpen || !retry) return;
    const timer = setTimeout(retry, error ? 500 : 0);
    return () => clearTimeout(timer);
  }, [isOpen, retry, error]);

  function submit(event) {
    event.preventDefault();
    const { text, files } = event.target.elements;
    if (isBusy || !(text.value.trim() || files.files.length)) return;
    // The form's own list of files empties when it is reset.
    const chosen = new DataTransfer();
    for (const file of files.files) chosen.items.add(file);
    sendMessage({ text: text.value, files: chosen.files });
    event.target.reset();
  }

  return (
    <>
      <main>
        <div role="log">
          {messages.length === 0 && <p className="hint">Ask about returns, for your invoice, or for a refund.</p>}
          {messages.map(({ id, role, parts, metadata }) => (
            <article key={id} className={role}>
              {parts.map((part, index) => (
                // biome-ignore lint/suspicious/noArrayIndexKey: parts are only ever appended
                <Part key={index} part={part} status={metadata?.status} />
              ))}
            </article>
          ))}
          {error && retry && <p role="status">Reconnecting…</p>}
          {error && !retry && <p role="alert">That did not go through. Try again.</p>}
        </div>
      </main>
      <form onSubmit={submit}>
        <input name="text" aria-label="Message" placeholder="Message" autoComplete="off" />
        <input name="files" aria-label="Attach a PDF" type="file" accept="application/pdf" />
        <button type="submit" disabled={isBusy}>
          Send
        </button>
        {isBusy ? (
          <button type="button" onClick={() => fetch(`/v1/chat/${id}/stop`, { method: "POST", headers })}>
            Stop
          </button>
        ) : (
          <button type="button" disabled={!last} onClick={() => regenerate()}>
            Regenerate
          </button>
        )}
      </form>
    </>
  );
}

const ENDINGS = { "output-available": "done", "output-denied": "declined", "output-error": "failed" };

function Part({ part, status }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type === "file") {
    return (
      <a href={part.url} download={part.filename ?? "document.pdf"}>
        {part.filename ?? "Download the PDF"}
      </a>
    );
  }
  if (!isToolUIPart(part)) return null;
  const { order, dollars } = part.input ?? {};
  const state = ENDINGS[part.state] ?? (status === "waiting" ? "waiting for our staff" : "under way");
  return (
    <p className="call">{`${[getToolName(part), order, dollars && `$${dollars}`].filter(Boolean).join(" ")}: ${state}`}</p>
  );
}
