// Prism only splits the text into tokens here. Nothing of it becomes HTML.

import Prism from "prismjs";
import "prismjs/components/prism-bash.js";
import "prismjs/components/prism-c.js";
import "prismjs/components/prism-cpp.js";
import "prismjs/components/prism-csharp.js";
import "prismjs/components/prism-go.js";
import "prismjs/components/prism-java.js";
import "prismjs/components/prism-json.js";
import "prismjs/components/prism-kotlin.js";
import "prismjs/components/prism-python.js";
import "prismjs/components/prism-ruby.js";
import "prismjs/components/prism-rust.js";
import "prismjs/components/prism-sql.js";
import "prismjs/components/prism-swift.js";
import "prismjs/components/prism-toml.js";
import "prismjs/components/prism-typescript.js";
import "prismjs/components/prism-yaml.js";
import { type Hunk, type Line, LONG_LINE } from "./hunks.ts";

Prism.manual = true;

/** Some of a line's text, with Prism's name for what it is. */
export type Piece = [text: string, type?: string];

/** The endings of file names that Prism does not know by themselves. */
const LANGUAGES = new Map(
  Object.entries({
    js: "mjs cjs jsx",
    ts: "mts cts tsx",
    cpp: "h cc hpp",
    rust: "rs",
    html: "vue svelte",
    css: "scss",
  }).flatMap(([language, endings]) => endings.split(" ").map((ending) => [ending, language])),
);

/** Each side of a hunk is read as one text, so that a comment or a string of several lines keeps its colour. */
export function highlight(path: string, hunks: Hunk[]): Map<Line, Piece[]> {
  const ending = path.slice(path.lastIndexOf(".") + 1).toLowerCase();
  const grammar = Prism.languages[LANGUAGES.get(ending) ?? ending];
  const pieces = new Map<Line, Piece[]>();
  if (typeof grammar !== "object") return pieces;
  for (const { lines } of hunks) {
    for (const other of ["added", "removed"]) {
      const side = lines.filter(({ kind, text }) => kind !== other && text.length <= LONG_LINE);
      const rows: Piece[][] = [[]];
      addTo(rows, Prism.tokenize(side.map(({ text }) => text).join("\n"), grammar));
      for (const [at, line] of side.entries()) pieces.set(line, rows[at] ?? []);
    }
  }
  return pieces;
}

function addTo(rows: Piece[][], tokens: Prism.TokenStream, type?: string): void {
  if (Array.isArray(tokens)) for (const token of tokens) addTo(rows, token, type);
  else if (typeof tokens !== "string") addTo(rows, tokens.content, tokens.type);
  else {
    const [first = "", ...others] = tokens.split("\n");
    rows.at(-1)?.push([first, type]);
    for (const text of others) rows.push([[text, type]]);
  }
}
