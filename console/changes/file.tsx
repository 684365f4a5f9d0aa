import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Hunks, ReviewedFile } from "../../src/host/changes.ts";
import { type Address, getAbout, postTo } from "../api.ts";
import { grouped, visible } from "../format.ts";
import { useKept } from "../kept.ts";
import { useLoaded } from "../loading.ts";
import { Composer } from "../parts/composer.tsx";
import { LoadProblem } from "../parts/states.tsx";
import { here } from "../place.ts";
import { can } from "../viewer.ts";
import { Diff, nameOfLine } from "./diff.tsx";
import type { Line } from "./hunks.ts";

interface Props {
  address: Address;
  turn?: string;
  file: ReviewedFile;
  split: boolean;
  /** Absent if the person may not. */
  onUndo?(): void;
}

const LINE_PX = 20;
const QUOTED = 300;
const CHANGES = { added: "Added", changed: "Modified", deleted: "Deleted", moved: "Renamed" };

/** A name may hold line breaks too. */
export const shownPath = (path: string) => visible(path).replaceAll("\n", "\\n").replaceAll("\t", "\\t");

export const Counts = ({ linesAdded, linesRemoved }: Pick<ReviewedFile, "linesAdded" | "linesRemoved">) => (
  <span class="counts">
    {linesAdded > 0 && <span class="good">+{grouped(linesAdded)}</span>}{" "}
    {linesRemoved > 0 && <span class="bad">−{grouped(linesRemoved)}</span>}
  </span>
);

export const ChangeMark = ({ change }: ReviewedFile) => (
  <abbr class={`change-mark ${change}`} title={CHANGES[change]}>
    {CHANGES[change][0]}
  </abbr>
);

export function FileChange(props: Props) {
  const { file, onUndo } = props;
  const { path, from, change, modes, binary } = file;
  const hasLines = file.linesAdded + file.linesRemoved > 0;
  const remarks = [
    from && `Renamed from ${shownPath(from)}`,
    modes && describeModes(modes),
    binary && `A binary file, ${CHANGES[change].toLowerCase()}`,
    !hasLines && !binary && !from && !modes && `An empty file, ${change}`,
  ].filter(Boolean);
  return (
    <article class="file card" data-path={path} tabIndex={-1} aria-label={shownPath(path)}>
      <header>
        <ChangeMark {...file} />
        <h3>{shownPath(path)}</h3>
        <Counts {...file} />
        {onUndo && (
          <button type="button" class="quiet" aria-label={`Undo ${shownPath(path)}`} onClick={onUndo}>
            Undo
          </button>
        )}
      </header>
      {remarks.length > 0 && <p class="remark">{remarks.join(". ")}.</p>}
      {hasLines && <Lines {...props} />}
    </article>
  );
}

function describeModes([before, after]: NonNullable<ReviewedFile["modes"]>): string {
  if (!before || !after) return "A symbolic link";
  return [before, after].includes("link")
    ? `${before === "link" ? "No longer" : "Now"} a symbolic link`
    : `Permissions changed from ${before} to ${after}`;
}

/** They load when they come near the screen. Until then they hold their room, so that nothing jumps. */
function Lines({ address, turn, file, split }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const [isNear, setNear] = useState(false);
  const { version, path } = file;
  const { value, error, reload } = useLoaded(
    async (signal) =>
      isNear ? getAbout<Hunks>(address, ["changes", version], { query: { turn }, signal }) : undefined,
    [isNear, version],
    0,
  );
  const comments = useComments(address, file);
  useEffect(() => {
    const near = { root: box.current?.closest(".scroller"), rootMargin: "300px" };
    const watcher = new IntersectionObserver((seen) => seen.some((one) => one.isIntersecting) && setNear(true), near);
    if (box.current) watcher.observe(box.current);
    return () => watcher.disconnect();
  }, []);
  const { kept } = here();
  const key = `height ${path}`;
  useLayoutEffect(() => void (value && Object.assign(kept, { [key]: box.current?.offsetHeight })));
  const guess = LINE_PX * Math.min(file.linesAdded + file.linesRemoved + 7, 400);
  return (
    <div ref={box} aria-busy={!value} style={{ minHeight: value || error ? undefined : `${kept[key] ?? guess}px` }}>
      {value && <Diff path={path} text={value.text} split={split} {...comments} />}
      {value?.cut && (
        <p class="remark">The rest is too long to show. To read it, run: perdure diff {address.session}</p>
      )}
      <LoadProblem error={error} />
      {error && (
        <button type="button" class="quiet" onClick={reload}>
          Try again
        </button>
      )}
    </div>
  );
}

/** A comment is a message that names its line and quotes it. It shows under the line for as long as that is unchanged. */
function useComments(address: Address, { path }: ReviewedFile) {
  const [chosen, choose] = useState<{ line: Line; opener: Element | null }>();
  const [sent, setSent] = useKept<[line: string, comment: string][]>(`comments ${path}`, []);
  const form = useRef<HTMLDivElement>(null);
  useEffect(() => form.current?.querySelector("textarea")?.focus(), [chosen]);
  const quote = (line: Line) => `About ${path}, ${nameOfLine(line)}:\n> ${line.text.slice(0, QUOTED).trim()}`;
  function close() {
    (chosen?.opener as HTMLElement | null)?.focus();
    choose(undefined);
  }
  async function send(line: Line, comment: string, key: string) {
    await postTo(address, ["messages"], { text: `${quote(line)}\n\n${comment}` }, key);
    setSent([...sent, [quote(line), comment]]);
    close();
  }
  function under(line: Line) {
    const own = sent.filter(([about]) => about === quote(line));
    const isChosen = chosen && nameOfLine(chosen.line) === nameOfLine(line);
    if (!own.length && !isChosen) return null;
    return (
      <>
        {own.map(([, comment], at) => (
          <p key={at} class="sent verbatim" role="status">
            <small>Sent to the agent</small>
            {comment}
          </p>
        ))}
        {isChosen && (
          // biome-ignore lint/a11y/noStaticElementInteractions: it only handles the Escape of the field within
          <div ref={form} class="comment" onKeyDown={({ key }) => key === "Escape" && close()}>
            <Composer
              name={`${address.tenant}/${address.session} ${path} ${nameOfLine(line)}`}
              placeholder={`Tell the agent about ${nameOfLine(line)}`}
              onSend={(comment, key) => send(chosen.line, comment, key)}
            />
            <button type="button" class="quiet" onClick={close}>
              Cancel
            </button>
          </div>
        )}
      </>
    );
  }
  return {
    under,
    onComment: can("write") ? (line: Line) => choose({ line, opener: document.activeElement }) : undefined,
  };
}
