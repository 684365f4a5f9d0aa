import { useState } from "preact/hooks";
import type { UndoOutcome, UndoPreview, UndoRequest } from "../../src/host/changes.ts";
import type { Head } from "../../src/host/console.ts";
import { post } from "../api.ts";
import { counted, visible } from "../format.ts";
import { useAction, useLoaded } from "../loading.ts";
import { Dialog } from "../parts/dialog.tsx";
import { Loading, Problem } from "../parts/states.tsx";
import { shownPath } from "./file.tsx";

export interface Undoing {
  title: string;
  request: UndoRequest;
}

type Planned = UndoPreview["files"][number];

const TO_DO = { added: "Bring back", changed: "Revert", deleted: "Delete", moved: "Move back" };
const LISTED = 200;

const describe = ({ change, path, from }: Planned) =>
  `${TO_DO[change]} ${from ? `${shownPath(from)} to ` : ""}${shownPath(path)}`;

/** Shows what an undo would do, does it once that is confirmed, and says what it did. */
export function UndoDialog(props: Undoing & { head: Head; onDone(): void; onClose(): void }) {
  const { title, request, head, onDone, onClose } = props;
  const ask = <T,>(route: string, body: object) =>
    post<T>(["console", "sessions", head.session, route], { body }, head.tenant);
  const { value: plan, error: refusal } = useLoaded(() => ask<UndoPreview>("undo-preview", request), "", 0);
  const [keep, setKeep] = useState<string[]>([]);
  const [outcome, setOutcome] = useState<UndoOutcome>();
  const { busy, error, run } = useAction();
  const act = (body: object) => run(() => ask<UndoOutcome>("undo", body).then(setOutcome).finally(onDone));
  const close = (event: Event) => (event.target as Element).closest("dialog")?.close();
  const verb = request.action === "redo" ? "Redo" : "Undo";
  const isUseless = request.only && plan?.files.every(({ path }) => keep.includes(path));

  return (
    <Dialog title={title} onClose={onClose}>
      {outcome ? (
        <pre class="undone verbatim" role="status">
          {visible(outcome.lines.join("\n")) || "No file was changed."}
        </pre>
      ) : plan ? (
        <Plan plan={plan} request={request} state={head.state} keep={keep} onKeep={setKeep} />
      ) : (
        !refusal && <Loading />
      )}
      <Problem error={refusal ?? error} />
      <div class="actions">
        {plan && !outcome && !isUseless && (
          <button
            type="button"
            class="primary"
            aria-busy={busy}
            onClick={() => act({ ...request, keep, seen: plan.seen })}
          >
            {busy ? "Working…" : verb}
          </button>
        )}
        {outcome?.canCompensate && (
          <button type="button" disabled={busy} onClick={() => act({ action: "compensate" })}>
            Run the compensations
          </button>
        )}
        <button type="button" ref={(button) => void (outcome && button?.focus())} onClick={close}>
          {outcome ? "Done" : "Cancel"}
        </button>
      </div>
    </Dialog>
  );
}

interface PlanProps {
  plan: UndoPreview;
  request: UndoRequest;
  state: Head["state"];
  keep: string[];
  onKeep(paths: string[]): void;
}

function Plan({ plan: { turns, files, kept, warnings }, request, state, keep, onKeep }: PlanProps) {
  const presumed = files.filter((file) => file.presumed);
  const certain = files.filter((file) => !file.presumed);
  const toggle = (path: string) => onKeep(keep.includes(path) ? keep.filter((one) => one !== path) : [...keep, path]);
  const turnsShown = turns.map(({ number, prompt }) => `Turn ${number}: ${prompt}`);
  return (
    <div class="plan">
      {request.only ? (
        <p>
          The file goes back to how it was before turn {turns[0]?.number}. The conversation stays, and the agent is
          told.
        </p>
      ) : (
        <List title={`The conversation ${request.action === "redo" ? "regains" : "loses"}`} lines={turnsShown} />
      )}
      {presumed.length > 0 && (
        <fieldset>
          <legend>
            These changed while the agent ran a command, so they are presumed to be its work. Clear any that you changed
            yourself.
          </legend>
          {presumed.map((file) => (
            <label key={file.path} class="tick">
              <input type="checkbox" checked={!keep.includes(file.path)} onChange={() => toggle(file.path)} />
              {describe(file)}
            </label>
          ))}
        </fieldset>
      )}
      <List title={presumed.length ? "Other files" : "Files"} lines={certain.map(describe)} />
      <List title="Left as they are" lines={kept} />
      {!files.length && <p>No file would change.</p>}
      {state !== "idle" && state !== "running" && !request.only && (
        <p class="notice">The open turn is interrupted first.</p>
      )}
      {warnings.map((warning) => (
        <p key={warning} class="notice">
          {visible(warning)}
        </p>
      ))}
    </div>
  );
}

function List({ title, lines }: { title: string; lines: string[] }) {
  if (!lines.length) return null;
  return (
    <section>
      <h3>{title}</h3>
      <ul>
        {lines.slice(0, LISTED).map((line) => (
          <li key={line}>{visible(line)}</li>
        ))}
        {lines.length > LISTED && <li>and {counted(lines.length - LISTED, "other")}</li>}
      </ul>
    </section>
  );
}
