// A change to memory, as a reviewer sees it.

import { diffOf } from "../coding/knowledge/memory-diff.ts";
import type { MemoryChange } from "../coding/knowledge/memory-folder.ts";
import { excerpt, paint, printable } from "./output.ts";

export function authorOf({ session, reverts }: MemoryChange): string {
  if (reverts) return `rollback of ${reverts}`;
  return session === undefined ? "a person" : `session ${excerpt(session)}`;
}

export function describeMemoryChange(change: MemoryChange): string {
  const { id, scope, name, state, held, sources = [] } = change;
  // A reviewer must see all that a model would read, and these characters show as nothing.
  const escaped = (text: string) =>
    printable(text).replace(/\p{Default_Ignorable_Code_Point}/gu, (one) => `\\u{${one.codePointAt(0)?.toString(16)}}`);
  const diff = escaped(diffOf(change)).replace(/^[+-].*/gm, (line) =>
    paint(line.startsWith("+") ? "green" : "red", line, process.stdout),
  );
  const heading = `${id}  ${scope}/${excerpt(name)}  ${state}, by ${authorOf(change)}`;
  const notes = [...(held ? [held] : []), ...sources.map((source) => `Source: ${source}`)];
  return [paint("bold", heading, process.stdout), ...notes.map((note) => excerpt(note, 300)), diff].join("\n");
}
