import { createRequire } from "node:module";
import { Markdown, type MarkdownTheme } from "@earendil-works/pi-tui";
import type { TokenStream } from "prismjs";
import { blue, bold, cyan, dim, green, italic, magenta, plain, red, type Style, struck, underline } from "./theme.ts";

/** Grammars are regular expressions, which a long enough text could keep busy. */
const MAX_HIGHLIGHTED = 30_000;

const STYLES: Record<string, Style> = {
  comment: dim,
  keyword: magenta,
  tag: magenta,
  string: green,
  regex: green,
  inserted: green,
  "attr-value": green,
  deleted: red,
  number: cyan,
  boolean: cyan,
  builtin: cyan,
  "class-name": cyan,
  function: blue,
  property: blue,
  key: blue,
};

const require = createRequire(import.meta.url);

function highlightCode(code: string, info = ""): string[] {
  const language = info.toLowerCase().split(/\s/)[0] ?? "";
  if (!/^[a-z\d-]+$/.test(language) || code.length > MAX_HIGHLIGHTED) return code.split("\n");
  const prism: typeof import("prismjs") = require("prismjs");
  if (!prism.languages[language]) Object.assign(require("prismjs/components/index.js"), { silent: true })(language);
  const grammar = prism.languages[language];
  return (typeof grammar === "object" ? painted(prism.tokenize(code, grammar), plain) : code).split("\n");
}

function painted(tokens: TokenStream, style: Style): string {
  if (typeof tokens === "string") return tokens.split("\n").map(style).join("\n");
  if (Array.isArray(tokens)) return tokens.map((token) => painted(token, style)).join("");
  const known = [tokens.type, tokens.alias].flat().find((name) => Object.hasOwn(STYLES, name));
  return painted(tokens.content, STYLES[known ?? ""] ?? style);
}

const THEME: MarkdownTheme = {
  heading: bold,
  link: cyan,
  linkUrl: dim,
  code: cyan,
  codeBlock: plain,
  codeBlockBorder: dim,
  codeBlockIndent: "",
  quote: italic,
  quoteBorder: dim,
  hr: dim,
  listBullet: dim,
  bold,
  italic,
  strikethrough: struck,
  underline,
  highlightCode,
};

/** Lays out safe text as Markdown. Set its text again as more arrives. */
export const markdown = () => new Markdown("", 0, 0, THEME, undefined, { renderLatex: false });
