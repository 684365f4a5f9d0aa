import { useState } from "preact/hooks";
import { dataUrlOf, type ImagePart } from "../../src/core/content.ts";
import { counted, pretty, visible } from "../format.ts";

const SHOWN = 4000;

/** Text as it is. A long one is cut until the rest is asked for, unless it must be seen `whole`. */
export function Code({ text, diff, whole }: { text: string; diff?: boolean; whole?: boolean }) {
  const [all, setAll] = useState(whole);
  const shown = visible(all ? text : text.slice(0, SHOWN)).replace(/\n$/, "");
  return (
    <div class="code">
      <pre class={diff ? "diff" : undefined}>{diff ? diffLines(shown) : shown}</pre>
      {!all && text.length > SHOWN && (
        <button type="button" class="quiet" onClick={() => setAll(true)}>
          Show {counted(text.length - SHOWN, "more character")}
        </button>
      )}
    </div>
  );
}

export const isDiff = (text: string) => /^@@ -\d.* @@/m.test(text);

function diffLines(text: string) {
  const lines = text.split("\n");
  const start = lines[0]?.startsWith("--- ") ? 2 : lines.findIndex((line) => line.startsWith("@@"));
  return lines.map((line, index) => {
    if (index < start || line.startsWith("@@")) return <span class="place">{line}</span>;
    if (line.startsWith("+")) return <ins>{line}</ins>;
    return line.startsWith("-") ? <del>{line}</del> : <span>{line || " "}</span>;
  });
}

/** A call's input, a field a row. */
export function Fields({ value, whole }: { value: unknown; whole?: boolean }) {
  if (value === undefined) return null;
  if (typeof value !== "object" || !value) return <Code text={pretty(value)} whole={whole} />;
  return (
    <dl class="fields">
      {Object.entries(value).map(([name, field]) => (
        <div key={name}>
          <dt>{visible(name)}</dt>
          <dd>
            <Code text={pretty(field)} whole={whole} />
          </dd>
        </div>
      ))}
    </dl>
  );
}

export const Picture = ({ image }: { image: ImagePart }) => (
  <img class="picture" alt="Attached" src={dataUrlOf(image)} />
);
