import { type ComponentChildren, Fragment } from "preact";
import { useMemo } from "preact/hooks";
import { counted, visible } from "../format.ts";
import { useKept } from "../kept.ts";
import { highlight, type Piece } from "./highlight.ts";
import { type Line, LONG_LINE, parseHunks, sideBySide } from "./hunks.ts";

interface Props {
  path: string;
  /** The file's hunks. */
  text: string;
  split?: boolean;
  /** With this, a line's number is a button. */
  onComment?(line: Line): void;
  /** What stands under a line. */
  under?(line: Line): ComponentChildren;
}

const LINES = { first: 400, more: 2000 };
const SIGNS = { same: " ", added: "+", removed: "−" };
const TAGS = { same: "span", added: "ins", removed: "del" } as const;

export const nameOfLine = ({ before, after }: Line) => (after ? `line ${after}` : `removed line ${before}`);

/** One file's changed lines, unified or side by side. */
export function Diff({ path, text, split, onComment, under }: Props) {
  const [limit, setLimit] = useKept(`lines ${path}`, LINES.first);
  const { hunks, left } = useMemo(() => parseHunks(text, limit), [text, limit]);
  const pieces = useMemo(() => highlight(path, hunks), [path, hunks]);
  // Where all lines end in CRLF, that is not worth marking.
  const isCrlf = hunks.every(({ lines }) => lines.every((line) => line.unended || line.text.endsWith("\r")));
  const first = hunks[0]?.lines[0];

  function number(line: Line | undefined, side: "before" | "after", isButton: boolean) {
    return (
      <td class={`line-number ${line?.kind ?? "none"}`}>
        {line && onComment && isButton ? (
          <button
            type="button"
            tabIndex={line === first ? 0 : -1}
            aria-label={`Comment on ${nameOfLine(line)}`}
            onClick={() => onComment(line)}
          >
            {line[side]}
          </button>
        ) : (
          line?.[side]
        )}
      </td>
    );
  }
  const code = (line?: Line) => (
    <td class={`source ${line?.kind ?? "none"}`} data-sign={line && SIGNS[line.kind]}>
      {line && <Source line={line} pieces={pieces.get(line) ?? [[line.text]]} isCrlf={isCrlf} />}
    </td>
  );
  const wide = (content: ComponentChildren, name: string) =>
    content && (
      <tr class={name}>
        <td colSpan={split ? 4 : 3}>{content}</td>
      </tr>
    );
  const row = ([old, current]: [Line?, Line?]) => (
    <Fragment key={`${old?.before} ${current?.after}`}>
      <tr>
        {number(split ? old : (old ?? current), "before", old?.kind === "removed")}
        {split && code(old)}
        {number(split ? current : (current ?? old), "after", current !== undefined)}
        {code(split ? current : (current ?? old))}
      </tr>
      {old && old !== current && wide(under?.(old), "comments")}
      {current && wide(under?.(current), "comments")}
    </Fragment>
  );
  const unified = (lines: Line[]) =>
    lines.map((line): [Line?, Line?] => (line.kind === "removed" ? [line] : [undefined, line]));

  return (
    <>
      <table class="lines" aria-label={`Changes to ${path}`} onKeyDown={moveByArrows}>
        <colgroup>
          <col class="numbers" />
          {split && <col />}
          <col class="numbers" />
          <col />
        </colgroup>
        {hunks.map(({ heading, lines }, at) => (
          <tbody key={at}>
            {wide(visible(heading), "hunk")}
            {(split ? sideBySide(lines) : unified(lines)).map(row)}
          </tbody>
        ))}
      </table>
      {left > 0 && (
        <button type="button" class="quiet" onClick={() => setLimit(limit + LINES.more)}>
          Show more of the {counted(left, "other line")}
        </button>
      )}
    </>
  );
}

/** Tab reaches a file's first line, and the arrows reach the others. */
function moveByArrows(event: KeyboardEvent): void {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const buttons = [...(event.currentTarget as Element).querySelectorAll<HTMLElement>(".line-number button")];
  const at = buttons.indexOf(event.target as HTMLElement);
  if (!step || at < 0) return;
  event.preventDefault();
  buttons[at + step]?.focus();
}

function Source({ line, pieces, isCrlf }: { line: Line; pieces: Piece[]; isCrlf: boolean }) {
  const Tag = TAGS[line.kind];
  const [start, end] = line.differs ?? [0, 0];
  const length = line.text.length - Number(line.text.endsWith("\r"));
  const shown = Math.min(length, 5 * LONG_LINE);
  function between(from: number, to: number) {
    let at = 0;
    return pieces.map(([whole, type]) => {
      const text = visible(whole.slice(Math.max(0, from - at), Math.max(0, Math.min(to, shown) - at)));
      at += whole.length;
      return text && type ? <span data-token={type}>{text}</span> : text;
    });
  }
  return (
    <Tag>
      {between(0, start)}
      {start < Math.min(end, shown) && <mark>{between(start, end)}</mark>}
      {between(end, shown)}
      {shown < length && <small> and {counted(length - shown, "more character")}</small>}
      {length < line.text.length && !isCrlf && <small> CRLF</small>}
      {line.unended && <small> No line break at the end</small>}
    </Tag>
  );
}
