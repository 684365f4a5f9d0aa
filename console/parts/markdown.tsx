// Markdown becomes elements directly, and never HTML, so nothing that a model writes can be markup or load anything.

import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { Code } from "./code.tsx";

/** Past this many characters, parsing could stall the page. */
const LONGEST = 50_000;

export function Markdown({ text }: { text: string }) {
  return useMemo(() => <div class="prose">{parsed(text) ?? <p class="verbatim">{text}</p>}</div>, [text]);
}

function parsed(text: string): ComponentChildren {
  try {
    return text.length > LONGEST ? undefined : all(Lexer.lex(text));
  } catch {
    // It nests too deep for the stack.
    return undefined;
  }
}

const all = (tokens: Token[] = []): ComponentChildren => tokens.map((token) => one(token as MarkedToken));

function one(token: MarkedToken): ComponentChildren {
  switch (token.type) {
    case "paragraph":
      return <p>{all(token.tokens)}</p>;
    case "heading":
      return <p class="heading">{all(token.tokens)}</p>;
    case "blockquote":
      return <blockquote>{all(token.tokens)}</blockquote>;
    case "list": {
      const items = token.items.map((item) => <li>{all(item.tokens)}</li>);
      return token.ordered ? <ol start={token.start || 1}>{items}</ol> : <ul>{items}</ul>;
    }
    case "table":
      return table(token);
    case "code":
      return <Code text={token.text} diff={token.lang === "diff"} />;
    case "codespan":
      return <code>{token.text}</code>;
    case "strong":
      return <strong>{all(token.tokens)}</strong>;
    case "em":
      return <em>{all(token.tokens)}</em>;
    case "del":
      return <del>{all(token.tokens)}</del>;
    case "link":
      return link(token.href, all(token.tokens));
    case "image":
      return link(token.href, `Image, not loaded: ${token.text || token.href}`);
    case "br":
      return <br />;
    case "hr":
      return <hr />;
    case "text":
      return token.tokens ? all(token.tokens) : token.text;
    case "escape":
      return token.text;
    case "space":
    case "def":
      return null;
    default:
      return token.raw;
  }
}

function link(href: string, label: ComponentChildren): ComponentChildren {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return label;
  return (
    <a href={href} title={href} target="_blank" rel="noopener noreferrer">
      {label}
    </a>
  );
}

const table = ({ header, rows }: Tokens.Table) => (
  <table>
    <thead>
      <tr>
        {header.map((cell) => (
          <th>{all(cell.tokens)}</th>
        ))}
      </tr>
    </thead>
    <tbody>
      {rows.map((row) => (
        <tr>
          {row.map((cell) => (
            <td>{all(cell.tokens)}</td>
          ))}
        </tr>
      ))}
    </tbody>
  </table>
);
