import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Changes, LoggedAttempt, ReviewedFile } from "../../src/host/changes.ts";
import type { Head } from "../../src/host/console.ts";
import { useAfterChange } from "../after-change.ts";
import { getAbout } from "../api.ts";
import { counted, grouped, visible } from "../format.ts";
import { useKeptScroll } from "../kept.ts";
import { useLoaded } from "../loading.ts";
import { Empty, Loading, LoadProblem } from "../parts/states.tsx";
import { here, open, type Query, replaceQuery, sessionHref } from "../place.ts";
import { can } from "../viewer.ts";
import { SideBySide } from "./attempts.tsx";
import { ChangeMark, Counts, FileChange, shownPath } from "./file.tsx";
import { UndoDialog, type Undoing } from "./undo.tsx";

/** How many files have their diffs on one page, and how many are listed. */
const PAGE = 25;
const LISTED = 1000;
/** Narrower than this, two sides cannot be read. */
const SPLIT_PX = 720;

export function ChangesPane({ head, query }: { head: Head; query: Query }) {
  const { turn } = query;
  const load = (signal: AbortSignal) => getAbout<Changes>(head, ["changes"], { query: { turn }, signal });
  const { value, error, stale, reload } = useLoaded(load, [turn], 0);
  useReloadOnChange(head, reload);
  const [undoing, setUndoing] = useState<Undoing>();
  if (!value) return <div class="pane changes">{error ? <LoadProblem error={error} /> : <Loading />}</div>;

  const mayUndo = can("write") && can("sandbox") && head.state !== "running" && !stale;
  function undoFile({ path, from }: ReviewedFile) {
    const before = Number(turn) || value?.turns[0]?.seq;
    setUndoing({ title: `Undo ${shownPath(path)}`, request: { before, only: from ? [path, from] : [path] } });
  }
  return (
    <div class="pane changes">
      <Toolbar changes={value} query={query} onUndo={mayUndo ? setUndoing : undefined} />
      <LoadProblem error={error} />
      {!stale ? (
        <Review head={head} query={query} changes={value} onUndo={mayUndo ? undoFile : undefined} />
      ) : (
        !error && <Loading />
      )}
      {undoing && (
        <UndoDialog
          {...undoing}
          head={head}
          listed={value.files}
          onDone={reload}
          onClose={() => setUndoing(undefined)}
        />
      )}
    </div>
  );
}

/** The files may have changed when the log has grown, and when the person comes back from an editor. */
function useReloadOnChange({ seq }: Head, reload: () => void): void {
  useAfterChange(seq, reload);
  useEffect(() => {
    addEventListener("focus", reload);
    return () => removeEventListener("focus", reload);
  }, []);
}

function useIsWide(): boolean {
  const [isWide, setWide] = useState(innerWidth >= SPLIT_PX);
  useLayoutEffect(() => {
    const measure = () => setWide(innerWidth >= SPLIT_PX);
    addEventListener("resize", measure);
    return () => removeEventListener("resize", measure);
  }, []);
  return isWide;
}

function Toolbar({ changes, query, onUndo }: { changes: Changes; query: Query; onUndo?(undoing: Undoing): void }) {
  const { turns, canRedo } = changes;
  const chosen = query.turn ? turns.find(({ seq }) => `${seq}` === query.turn) : turns.at(-1);
  const later = chosen && chosen !== turns.at(-1) ? " and later" : "";
  const title = `Undo turn ${chosen?.number}${later}`;
  const layout = (name: string | undefined, label: string) => (
    <button type="button" aria-pressed={query.layout === name} onClick={() => replaceQuery({ layout: name })}>
      {label}
    </button>
  );
  return (
    <div class="toolbar">
      <select
        aria-label="Turn"
        value={query.turn ?? ""}
        onChange={({ currentTarget }) => open({ turn: currentTarget.value, file: undefined })}
      >
        <option value="">All turns</option>
        {turns.map(({ seq, number, prompt }) => (
          <option key={seq} value={seq}>
            Turn {number}: {prompt.slice(0, 80)}
          </option>
        ))}
        {query.turn && !chosen && <option value={query.turn}>An undone turn</option>}
      </select>
      <div class="layouts">
        {layout(undefined, "Unified")}
        {layout("split", "Side by side")}
      </div>
      {onUndo && canRedo && (
        <button type="button" onClick={() => onUndo({ title: "Redo", request: { action: "redo" } })}>
          Redo
        </button>
      )}
      {onUndo && chosen && (
        <button type="button" onClick={() => onUndo({ title, request: { before: chosen.seq } })}>
          {title}
        </button>
      )}
    </div>
  );
}

interface ReviewProps {
  head: Head;
  query: Query;
  changes: Changes;
  onUndo?(file: ReviewedFile): void;
}

function Review({ head, query, changes: { files: all, attempts, warnings }, onUndo }: ReviewProps) {
  const files = all.filter(({ path }) => path.toLowerCase().includes(query.filter?.toLowerCase() ?? ""));
  const at = files.findIndex(({ path }) => path === query.file);
  const first = Math.max(0, at - (at % PAGE));
  const isWide = useIsWide();
  const box = useKeptScroll<HTMLElement>(`Diffs ${query.turn}`);
  function show(path?: string) {
    const shown = box.current?.querySelector<HTMLElement>(`[data-path="${CSS.escape(path ?? "")}"]`);
    shown?.scrollIntoView();
    shown?.focus({ preventScroll: true });
  }
  // Back returns to where the person had scrolled, and not to the file that they last chose.
  const lastShown = useRef(`scroll Diffs ${query.turn}` in here().kept ? query.file : undefined);
  useLayoutEffect(() => {
    if (query.file !== lastShown.current) show(query.file);
    lastShown.current = query.file;
  }, [query.file]);
  const choose = (path?: string) => (path === query.file ? show(path) : replaceQuery({ file: path }));
  function filterBy(filter: string) {
    replaceQuery({ filter, file: undefined });
    box.current?.scrollTo(0, 0);
  }
  const pager = (start: number, label: string) =>
    files[start] && (
      <button type="button" class="more" onClick={() => choose(files[start]?.path)}>
        {label}
      </button>
    );
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard can scroll only what it can focus
    <section ref={box} class="scroller" aria-label="Diffs" tabIndex={0}>
      <div class="review">
        {all.length > 0 && <FileList all={all} files={files} query={query} onChoose={choose} onFilter={filterBy} />}
        <div class="diffs">
          {warnings.map((warning) => (
            <p key={warning} class="notice">
              {visible(warning)}
            </p>
          ))}
          {attempts.length > 0 && <Attempts head={head} attempts={attempts} />}
          {!all.length && (
            <Empty icon="check" title="No changes">
              What the agent, its commands and its subagents change in the workspace shows here.
            </Empty>
          )}
          {all.length > 0 && !files.length && (
            <Empty icon="search" title="No file matches">
              The filter looks for its text in each path.
            </Empty>
          )}
          {pager(first - PAGE, "Previous files")}
          {files.slice(first, first + PAGE).map((file) => (
            <FileChange
              key={file.path}
              address={head}
              turn={query.turn}
              file={file}
              split={query.layout === "split" && isWide}
              onUndo={onUndo && (() => onUndo(file))}
            />
          ))}
          {pager(first + PAGE, "Next files")}
        </div>
      </div>
    </section>
  );
}

interface FileListProps {
  all: ReviewedFile[];
  /** Those that the filter leaves. */
  files: ReviewedFile[];
  query: Query;
  onChoose(path: string): void;
  onFilter(text: string): void;
}

function FileList({ all, files, query, onChoose, onFilter }: FileListProps) {
  const list = useRef<HTMLOListElement>(null);
  useLayoutEffect(() => {
    list.current?.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }, [query.file]);
  const sum = (name: "linesAdded" | "linesRemoved") => all.reduce((total, file) => total + file[name], 0);
  return (
    <div class="file-list">
      <h2>
        {counted(all.length, "file")} <Counts linesAdded={sum("linesAdded")} linesRemoved={sum("linesRemoved")} />
      </h2>
      {(all.length > PAGE || query.filter) && (
        <input
          type="search"
          aria-label="Filter the files"
          placeholder="Filter the files"
          value={query.filter ?? ""}
          onInput={({ currentTarget }) => onFilter(currentTarget.value)}
        />
      )}
      <ol ref={list} aria-label="Changed files">
        {files.slice(0, LISTED).map((file) => (
          <li key={file.path}>
            <button type="button" aria-current={file.path === query.file} onClick={() => onChoose(file.path)}>
              <ChangeMark {...file} />
              <span>{shownPath(file.path)}</span>
              <Counts {...file} />
            </button>
          </li>
        ))}
        {files.length > LISTED && <li class="muted">Filter to see the other {grouped(files.length - LISTED)}.</li>}
      </ol>
      {can("write") && <small>To comment on a line, choose its number.</small>}
    </div>
  );
}

function Attempts({ head, attempts }: { head: Head; attempts: LoggedAttempt[] }) {
  const columns = attempts.map(({ title, summary, session, patch, cut, applied }) => {
    const about = (
      <>
        {applied && <span class="badge running">Applied</span>}
        {session && <a href={sessionHref({ tenant: head.tenant, session })}>Its session</a>}
        <small>{visible(summary ?? "")}</small>
        {cut && <small>Only the beginning of its diff is shown.</small>}
      </>
    );
    return { title, patch, about };
  });
  return (
    <>
      <h2>Attempts</h2>
      <SideBySide columns={columns} />
      <h2>In the workspace</h2>
    </>
  );
}
