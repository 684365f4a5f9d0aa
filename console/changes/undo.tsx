import { useState } from "preact/hooks";
import type { ReviewedFile, UndoOutcome, UndoPreview, UndoRequest } from "../../src/host/changes.ts";
import type { Head } from "../../src/host/console.ts";
import { postAbout } from "../api.ts";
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

/** One line of the plan, and the paths to keep if it is cleared. */
interface PlanRow {
  text: string;
  paths: string[];
  presumed?: boolean;
}

/** A plan takes a rename back as a deletion and an addition. They are one row, since keeping half would lose the file. */
function rowsOf(files: Planned[], listed: ReviewedFile[]): PlanRow[] {
  const byPath = new Map(files.map((file) => [file.path, file]));
  const renames: PlanRow[] = [];
  for (const { path, from = "" } of listed) {
    const [current, old] = [byPath.get(path), byPath.get(from)];
    if (current?.change !== "deleted" || old?.change !== "added") continue;
    const text = describe({ change: "moved", path: from, from: path });
    renames.push({ text, paths: [path, from], presumed: current.presumed || old.presumed });
    byPath.delete(path);
    byPath.delete(from);
  }
  const others = [...byPath.values()];
  return [...renames, ...others.map((file) => ({ text: describe(file), paths: [file.path], presumed: file.presumed }))];
}

const describe = ({ change, path, from }: Planned) =>
  `${TO_DO[change]} ${from ? `${shownPath(from)} to ` : ""}${shownPath(path)}`;

interface Props extends Undoing {
  head: Head;
  /** The changed files on the page. */
  listed: ReviewedFile[];
  onDone(): void;
  onClose(): void;
}

/** Shows what an undo would do, does it once that is confirmed, and says what it did. */
export function UndoDialog({ title, request, head, listed, onDone, onClose }: Props) {
  const { value: plan, error: refusal } = useLoaded(
    () => postAbout<UndoPreview>(head, ["undo-preview"], request),
    "",
    0,
  );
  const [keep, setKeep] = useState<string[]>([]);
  const [outcome, setOutcome] = useState<UndoOutcome>();
  const { busy, error, run } = useAction();
  const act = (body: object) =>
    run(() => postAbout<UndoOutcome>(head, ["undo"], body).then(setOutcome).finally(onDone));
  // Its button appears where "Undo" was, so the second half of a double click must not count.
  const compensate = ({ detail: clicks }: MouseEvent) => clicks < 2 && act({ action: "compensate" });
  const close = (event: Event) => (event.target as Element).closest("dialog")?.close();
  const verb = request.action === "redo" ? "Redo" : "Undo";
  const isUseless = request.only && plan?.files.every(({ path }) => keep.includes(path));

  return (
    <Dialog title={title} onClose={onClose}>
      {outcome ? (
        <pre class="undone verbatim" role="status">
          {visible(outcome.lines.join("\n")) || "No file was changed."}
        </pre>
      ) : busy && head.state === "suspended" ? (
        <p class="notice" role="status">
          No process is running this session yet. The {verb.toLowerCase()} goes on when one does.
        </p>
      ) : plan ? (
        <Plan plan={plan} listed={listed} request={request} state={head.state} keep={keep} onKeep={setKeep} />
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
          <button type="button" disabled={busy} onClick={compensate}>
            Run the compensations
          </button>
        )}
        <button type="button" ref={(button) => void (outcome && button?.focus())} onClick={close}>
          {outcome ? "Done" : busy ? "Close" : "Cancel"}
        </button>
      </div>
    </Dialog>
  );
}

interface PlanProps {
  plan: UndoPreview;
  listed: ReviewedFile[];
  request: UndoRequest;
  state: Head["state"];
  keep: string[];
  onKeep(paths: string[]): void;
}

function Plan({ plan: { turns, files, kept, warnings }, listed, request, state, keep, onKeep }: PlanProps) {
  const rows = rowsOf(files, listed);
  const presumed = rows.filter((row) => row.presumed);
  const certain = rows.filter((row) => !row.presumed);
  const isKept = ({ paths }: PlanRow) => paths.every((path) => keep.includes(path));
  const toggle = (row: PlanRow) =>
    onKeep(isKept(row) ? keep.filter((path) => !row.paths.includes(path)) : [...keep, ...row.paths]);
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
          {presumed.map((row) => (
            <label key={row.text} class="tick">
              <input type="checkbox" checked={!isKept(row)} onChange={() => toggle(row)} />
              {row.text}
            </label>
          ))}
        </fieldset>
      )}
      <List title={presumed.length ? "Other files" : "Files"} lines={certain.map(({ text }) => text)} />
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
