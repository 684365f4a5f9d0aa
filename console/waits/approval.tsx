// The cards about a call: whether it may run, and whether it happened.

import { useState } from "preact/hooks";
import type { Waiting } from "../../src/core/events.ts";
import { describeGrant, OUTCOMES, titleOf } from "../../src/transcript/asking.ts";
import { pretty, visible } from "../format.ts";
import { Code, Fields, isDiff } from "../parts/code.tsx";
import { Problem } from "../parts/states.tsx";
import type { FormProps } from "./answering.ts";

function Subject({ wait: { input, preview } }: { wait: Waiting }) {
  return (
    <>
      <Fields value={input} whole />
      {preview && <Code text={preview} diff={isDiff(preview)} whole />}
    </>
  );
}

const Reason = ({ wait: { reason } }: { wait: Waiting }) => (reason ? <p class="muted">{visible(reason)}</p> : null);

export function Approval({ wait, answer }: FormProps) {
  const [reason, setReason] = useState("");
  /** While the input is edited: the text of each field that was changed. */
  const [edits, setEdits] = useState<Record<string, string>>();
  const [error, setError] = useState<Error>();
  const { title, isWhole } = titleOf(wait);
  const fields = Object.entries<unknown>(wait.input?.constructor === Object ? Object(wait.input) : {});
  const changed = fields.filter(
    ([name, value]) => edits && Object.hasOwn(edits, name) && edits[name] !== toText(value),
  );
  function approve() {
    try {
      const changes = changed.map(([name, value]) => [name, fromText(edits?.[name] ?? "", value, name)]);
      setError(undefined);
      const input = changes.length ? Object.fromEntries([...fields, ...changes]) : undefined;
      answer?.("approvals", { decision: "approve", input });
    } catch (error) {
      setError(error as Error);
    }
  }
  function toggleEditing() {
    setEdits(edits ? undefined : {});
    setError(undefined);
  }
  return (
    <>
      {isWhole && !edits ? (
        <h2>{visible(title)}</h2>
      ) : (
        <h2>
          Run <code>{wait.tool}</code>?
        </h2>
      )}
      <Reason wait={wait} />
      {edits ? (
        fields.map(([name, value], at) => (
          <label key={name}>
            {visible(name)}
            <textarea
              ref={at ? undefined : focus}
              class="source"
              spellcheck={false}
              defaultValue={toText(value)}
              onInput={({ currentTarget }) => setEdits({ ...edits, [name]: currentTarget.value })}
            />
          </label>
        ))
      ) : (
        <Subject wait={isWhole ? { ...wait, input: {} } : wait} />
      )}
      <Problem error={error} />
      {answer && (
        <div class="actions">
          <button type="button" class="primary" onClick={approve}>
            {edits ? "Approve as edited" : "Approve"}
          </button>
          <button
            type="button"
            onClick={() => answer("approvals", { decision: "deny", reason: reason.trim() || undefined })}
          >
            Deny
          </button>
          {fields.length > 0 && (
            <button type="button" onClick={toggleEditing}>
              {edits ? "Discard edits" : "Edit"}
            </button>
          )}
          <input
            aria-label="Reason for denying"
            placeholder="If you deny it, say why"
            value={reason}
            onInput={({ currentTarget }) => setReason(currentTarget.value)}
          />
        </div>
      )}
      {answer && wait.rules && !edits && (
        <button
          type="button"
          class="quiet rule"
          onClick={() => answer("approvals", { decision: "approve", scope: "session" })}
        >
          Allow <code>{visible(wait.rules.map(describeGrant).join(", "))}</code> for this session
        </button>
      )}
    </>
  );
}

const focus = (element: HTMLElement | null) => element?.focus();

/** A text area has no carriage returns. */
const toText = (value: unknown) => pretty(value).replace(/\r\n?/g, "\n");

/** A string stays one, with its line ends. Any other field is JSON, and is left out if it is emptied. */
function fromText(text: string, original: unknown, name: string): unknown {
  if (typeof original === "string") return original.includes("\r\n") ? text.replaceAll("\n", "\r\n") : text;
  try {
    return text.trim() ? JSON.parse(text) : undefined;
  } catch {
    throw new Error(`${name} must be JSON, such as 12, true, "text" or ["a", "b"].`);
  }
}

export function Resolution({ wait, answer }: FormProps) {
  const [output, setOutput] = useState("");
  return (
    <>
      <h2>
        Did <code>{wait.tool}</code> happen?
      </h2>
      <Reason wait={wait} />
      <Subject wait={wait} />
      {answer && (
        <div class="actions">
          {OUTCOMES.map(({ outcome, label }) => (
            <button
              key={outcome}
              type="button"
              onClick={() =>
                answer("resolutions", { outcome, output: (outcome !== "retry" && output.trim()) || undefined })
              }
            >
              {label}
            </button>
          ))}
          <input
            aria-label="What came of it"
            placeholder="What came of it, if you know"
            value={output}
            onInput={({ currentTarget }) => setOutput(currentTarget.value)}
          />
        </div>
      )}
    </>
  );
}
