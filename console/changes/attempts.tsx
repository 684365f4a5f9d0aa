import type { ComponentChildren } from "preact";
import { visible } from "../format.ts";
import { Code } from "../parts/code.tsx";
import { Diff } from "./diff.tsx";
import { shownPath } from "./file.tsx";
import { splitPatch } from "./hunks.ts";

interface Column {
  title: string;
  about?: ComponentChildren;
  patch: string;
}

const FILES_SHOWN = 50;

/** Several changes to the same files, a column each. */
export function SideBySide({ columns }: { columns: Column[] }) {
  return (
    <div class="attempts">
      {columns.map(({ title, about, patch }) => {
        const files = splitPatch(patch);
        return (
          <section key={title}>
            <header>
              <h3>{visible(title)}</h3>
              {about}
            </header>
            {files.slice(0, FILES_SHOWN).map(({ path, text }) => (
              <div key={path} class="file card">
                <p class="remark">{shownPath(path)}</p>
                {text && <Diff path={path} text={text} />}
              </div>
            ))}
            {files.length > FILES_SHOWN && <p class="muted">and {files.length - FILES_SHOWN} more</p>}
            {!files.length && <Code text={patch || "No changes."} diff />}
          </section>
        );
      })}
    </div>
  );
}
