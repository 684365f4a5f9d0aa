// Something that waits for a person, answered in place.

import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { DetailedWait } from "../../src/host/waits.ts";
import type { Address } from "../api.ts";
import { ago, visible } from "../format.ts";
import { Problem } from "../parts/states.tsx";
import { sessionHref } from "../place.ts";
import { can } from "../viewer.ts";
import { useAnswering } from "./answering.ts";
import { Approval, Resolution } from "./approval.tsx";
import { Question } from "./question.tsx";

const KINDS = {
  approval: { label: "Approval", Form: Approval },
  "unknown-outcome": { label: "Unknown outcome", Form: Resolution },
  question: { label: "Question", Form: Question },
};

/** A card takes no click until it has been in view for about as long as a double click lasts. */
const UNSEEN_MS = 500;

interface Props {
  address: Address;
  wait: DetailedWait;
  /** The server no longer lists it. */
  closed: boolean;
  /** The page shows outcomes elsewhere, so a closed card stays only to say that its answer was not applied. */
  transient?: boolean;
  onAnswered(): void;
  children?: ComponentChildren;
}

export function WaitCard({ address, wait, closed, transient, onAnswered, children }: Props) {
  const { answer, sending, outcome, wasTooLate, error } = useAnswering(address, wait, closed, onAnswered);
  const card = useRef<HTMLElement>(null);
  const [seen, setSeen] = useState(false);
  useEffect(() => {
    const timer = setTimeout(setSeen, UNSEEN_MS, true);
    return () => clearTimeout(timer);
  }, []);
  const isOver = outcome !== undefined;
  const isGone = transient && !wasTooLate && !sending && (isOver || (closed && !error));
  // A control that is disabled or removed drops the focus. From the card, or its list, Tab reaches the next card.
  const hadFocus = card.current?.contains(document.activeElement);
  const list = card.current?.parentElement;
  useLayoutEffect(() => {
    if (hadFocus && (isOver || isGone)) (card.current ?? list)?.focus({ preventScroll: true });
  }, [isOver, isGone]);
  // It never shrinks, as when an error clears, or the next card's buttons would move under the pointer.
  function keepHeight() {
    if (card.current) card.current.style.minHeight = `${card.current.getBoundingClientRect().height}px`;
  }
  useLayoutEffect(() => void (error && keepHeight()), [error]);
  if (isGone) return null;

  const { label, Form } = KINDS[wait.kind as keyof typeof KINDS];
  return (
    <article
      ref={card}
      class="wait card"
      aria-label={`${label} in ${address.session}`}
      tabIndex={-1}
      onClickCapture={keepHeight}
    >
      <header>
        <span class={`badge ${isOver ? "" : "waiting"}`}>{label}</span>
        {children}
      </header>
      <Asker address={address} wait={wait} />
      <fieldset disabled={!seen || isOver} aria-busy={sending !== undefined}>
        <Form wait={wait} answer={can("approve") ? answer : undefined} />
      </fieldset>
      {!can("approve") && <p class="muted read-only">Answering needs a token with the approve scope.</p>}
      <p class={`outcome ${wasTooLate ? "late" : ""}`} role="status">
        {sending ?? outcome}
      </p>
      {!sending && !isOver && <Problem error={error} />}
    </article>
  );
}

function Asker({ address, wait: { agent, child, since, until, said } }: Pick<Props, "address" | "wait">) {
  return (
    <div class="asker">
      <small>
        <strong>{agent}</strong>
        {child && (
          <>
            , a <a href={sessionHref({ ...address, session: child })}>subagent</a>,
          </>
        )}{" "}
        asked {ago(since)}
        {until && `. Expires ${new Date(until).toLocaleString()}`}
      </small>
      {said && <blockquote class="verbatim">{visible(said)}</blockquote>}
    </div>
  );
}
