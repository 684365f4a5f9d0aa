// Something that waits for a person, answered in place.

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Waiting } from "../../src/core/events.ts";
import { describeGrant, titleOf } from "../../src/transcript/asking.ts";
import { type Address, postTo } from "../api.ts";
import { visible } from "../format.ts";
import { useAction } from "../loading.ts";
import { Code, Fields, isDiff } from "./code.tsx";
import { Field, type Property, typed } from "./field.tsx";
import { Problem } from "./states.tsx";

const KINDS = {
  approval: { label: "Approval", Form: Approval },
  "unknown-outcome": { label: "Unknown outcome", Form: Resolution },
  question: { label: "Question", Form: Question },
};

interface FormProps {
  wait: Waiting;
  answer(route: "approvals" | "resolutions" | "answers", body: Record<string, unknown>): void;
}

export const isForPerson = ({ kind }: Waiting) => kind in KINDS;

/** A card takes no click until it has been in view for about as long as a double click lasts. */
const UNSEEN_MS = 500;

const OUTCOMES: Record<string, string> = {
  approve: "You approved this",
  deny: "You denied this",
  done: "You said that it happened",
  retry: "You had it run again",
  failed: "You said that it failed",
};

interface CardProps {
  address: Address;
  wait: Waiting;
  /** It no longer waits. */
  closed?: boolean;
  onAnswered(): void;
  children?: ComponentChildren;
}

export function WaitCard({ address, wait, closed, onAnswered, children }: CardProps) {
  const { busy, error, run } = useAction();
  const [seen, setSeen] = useState(false);
  const [own, setOwn] = useState<string>();
  useEffect(() => {
    const timer = setTimeout(setSeen, UNSEEN_MS, true);
    return () => clearTimeout(timer);
  }, []);
  const { label, Form } = KINDS[wait.kind as keyof typeof KINDS];
  const answer: FormProps["answer"] = (route, body) =>
    run(async () => {
      try {
        await postTo(address, [route, wait.id], body);
        setOwn(OUTCOMES[String(body.decision ?? body.outcome)] ?? "You answered this");
      } catch (error) {
        if (!/answered already|has no open/.test(Object(error).message)) throw error;
        setOwn("Already answered elsewhere. Your answer was not applied");
      }
      onAnswered();
    });
  const outcome = own ?? (closed && !busy ? "Answered elsewhere, or withdrawn" : undefined);
  return (
    <article class="wait card" aria-label={`${label} in ${address.session}`}>
      <header>
        <span class="badge waiting">{label}</span>
        {children}
      </header>
      <fieldset disabled={busy || !seen || outcome !== undefined}>
        <Form wait={wait} answer={answer} />
      </fieldset>
      <p class="outcome" role="status">
        {outcome}
      </p>
      <Problem error={error} />
    </article>
  );
}

function Subject({ wait: { input, reason, preview } }: { wait: Waiting }) {
  return (
    <>
      {reason && <p class="muted">{visible(reason)}</p>}
      <Fields value={input} whole />
      {preview && <Code text={preview} diff={isDiff(preview)} whole />}
    </>
  );
}

function Approval({ wait, answer }: FormProps) {
  const [reason, setReason] = useState("");
  const { title, isWhole } = titleOf(wait);
  const approve = (scope: string) => () => answer("approvals", { decision: "approve", scope });
  return (
    <>
      {isWhole ? (
        <h2>{visible(title)}</h2>
      ) : (
        <h2>
          Run <code>{wait.tool}</code>?
        </h2>
      )}
      <Subject wait={isWhole ? { ...wait, input: {} } : wait} />
      <div class="actions">
        <button type="button" class="primary" onClick={approve("once")}>
          Approve
        </button>
        <button type="button" onClick={() => answer("approvals", { decision: "deny", reason: reason || undefined })}>
          Deny
        </button>
        <input
          aria-label="Reason for denying"
          placeholder="If you deny it, tell the agent why"
          value={reason}
          onInput={({ currentTarget }) => setReason(currentTarget.value)}
        />
      </div>
      {wait.rules && (
        <button type="button" class="quiet rule" onClick={approve("session")}>
          Allow <code>{visible(wait.rules.map(describeGrant).join(", "))}</code> for this session
        </button>
      )}
    </>
  );
}

function Resolution({ wait, answer }: FormProps) {
  const [output, setOutput] = useState("");
  const settle = (outcome: string) => () =>
    answer("resolutions", { outcome, output: (outcome !== "retry" && output) || undefined });
  return (
    <>
      <h2>
        Did <code>{wait.tool}</code> happen?
      </h2>
      <Subject wait={wait} />
      <div class="actions">
        <button type="button" onClick={settle("done")}>
          It happened
        </button>
        <button type="button" onClick={settle("retry")}>
          Run it again
        </button>
        <button type="button" onClick={settle("failed")}>
          It failed
        </button>
        <input
          aria-label="What came of it"
          placeholder="What came of it, if you know"
          value={output}
          onInput={({ currentTarget }) => setOutput(currentTarget.value)}
        />
      </div>
    </>
  );
}

/** Git's lines above a file's changes, of which its name is enough. */
const FILE_HEADER = /^diff --git a\/.* b\/(.*)\n(?:(?:index|new file|deleted file|---|\+\+\+) .*\n)*/gm;

function Question({ wait, answer }: FormProps) {
  const { question, form } = Object(wait.input);
  const choices: unknown[] = [Array.isArray(form) ? form : (form?.choices ?? [])].flat();
  const properties = Object.entries<Property>(Object(form?.properties));
  function submit(event: SubmitEvent & { currentTarget: HTMLFormElement }) {
    event.preventDefault();
    const data = new FormData(event.currentTarget);
    const filled = properties.map(([name, property]) => [name, typed(data.getAll(name), Object(property))]);
    answer("answers", { value: filled.length ? Object.fromEntries(filled) : data.get("answer") });
  }
  return (
    <form onSubmit={submit}>
      <h2 class="verbatim">{String(question)}</h2>
      {Array.isArray(form?.columns) && (
        <div class="compared">
          {form.columns.map(Object).map(({ title, diff }: Record<string, unknown>) => (
            <section key={String(title)}>
              <h3>{visible(String(title ?? ""))}</h3>
              <Code text={String(diff ?? "").replace(FILE_HEADER, "$1\n")} diff />
            </section>
          ))}
        </div>
      )}
      {choices.length > 0 && (
        <div class="actions">
          {choices.map((value) => (
            <button key={String(value)} type="button" onClick={() => answer("answers", { value })}>
              {String(value)}
            </button>
          ))}
        </div>
      )}
      {properties.map(([name, property]) => (
        <Field key={name} name={name} property={Object(property)} required={[form.required].flat().includes(name)} />
      ))}
      <div class="actions">
        {!properties.length && <input name="answer" aria-label="Your answer" placeholder="Your answer" required />}
        <button type="submit" class="primary">
          Answer
        </button>
        <button type="button" onClick={() => answer("approvals", { decision: "deny" })}>
          Decline
        </button>
      </div>
    </form>
  );
}
