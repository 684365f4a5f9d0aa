// Prints the page at a URL as Markdown. It runs as a command does, so it reaches only what a command may, and a hostile
// page is parsed inside the sandbox.

import TurndownService from "turndown";

const MAX_BYTES = 10 * 1024 * 1024;
/** Shorter than the line that `read` cuts, so that the rest of a page can be read whole. */
const LINE = /(?=[^\n]{1801})([^\n]{900,1799} |[^\n]{1800})/gu;
const ACCEPT = "text/markdown, text/html;q=0.9, */*;q=0.8";
const UNREAD = ["head", "title", "script", "style", "noscript", "template", "iframe", "svg", "nav", "select"];

async function bodyOf({ body }: Response): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of body ?? []) {
    size += chunk.length;
    if (size > MAX_BYTES) throw new Error("it is over the limit of 10 MB. Download it with a command");
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Picks the encoding as a browser does: the byte order mark, then the header, then the page's own declaration. */
function decode(bytes: Buffer, type: string): string {
  const start = bytes.toString("latin1", 0, 1024);
  const marked = { "\xFF\xFE": "utf-16le", "\xFE\xFF": "utf-16be", "\xEF\xBB": "utf-8" }[start.slice(0, 2)];
  const [, named] = /charset=["']?([\w-]+)/i.exec(`${type} ${/<meta[^>]+charset[^>]+/i.exec(start) ?? ""}`) ?? [];
  try {
    // Without `stream`, some versions of Node take Windows-1252 for Latin-1.
    return new TextDecoder(marked ?? named).decode(bytes, { stream: true });
  } catch {
    return bytes.toString();
  }
}

const absolute = (link: string, base: string) => (URL.canParse(link, base) ? new URL(link, base).href : link);

function markdownOf(html: string, url: string): string {
  let base: string | undefined;
  const service = new TurndownService({
    headingStyle: "atx",
    codeBlockStyle: "fenced",
    bulletListMarker: "-",
    // An empty cell keeps its place in the row.
    blankReplacement: (_, node) => (/^T[DH]$/.test(node.nodeName) ? " |" : Object(node).isBlock ? "\n\n" : ""),
  });
  // A model reads `max_size` better than `max\_size`, and searches for it so.
  service.escape = (text) => text;
  const rule = (filter: string[], replacement: TurndownService.ReplacementFunction) =>
    service.addRule(filter.join(), { filter: (node) => filter.includes(node.nodeName.toLowerCase()), replacement });
  rule(UNREAD, () => "");
  rule(["title"], (text) => `Title: ${text}\n\n`);
  rule(["img"], (_, node) => (node.getAttribute("alt") ? `[image: ${node.getAttribute("alt")}]` : ""));
  rule(["a"], (text, node) => {
    const link = node.getAttribute("href") ?? "";
    base ??= absolute(node.ownerDocument.querySelector("base[href]")?.getAttribute("href") ?? "", url);
    return /^(#|javascript:|data:|$)/.test(link) || !text.trim() ? text : `[${text.trim()}](${absolute(link, base)})`;
  });
  rule(["pre"], (_, node) => {
    // Some highlighters end each line with a tag alone.
    for (const end of Array.from<typeof node>(node.querySelectorAll("br"))) end.replaceWith("\n");
    return `\n\n\`\`\`\n${node.textContent?.trimEnd()}\n\`\`\`\n\n`;
  });
  rule(["th", "td"], (text) => ` ${text.trim().replace(/\s*\n\s*/g, " ")} |`);
  rule(["tr"], (text) => `\n|${text}\n`);
  return service.turndown(html);
}

async function print(url: string): Promise<void> {
  const response = await fetch(url, { headers: { accept: ACCEPT, "user-agent": "Perdure" } });
  const type = response.headers.get("content-type") ?? "";
  const bytes = await bodyOf(response);
  const text = decode(bytes, type);
  if (text.startsWith("%PDF-") || text.slice(0, 8000).includes("\0")) {
    throw new Error(`it is not text (${type || "no type"}). Download it with a command, and read the file`);
  }
  const isHtml = type ? /html/i.test(type) : /^\s*<(!doctype )?html/i.test(text);
  const page = (isHtml ? markdownOf(text, response.url) : text).replace(LINE, "$1\n");
  if (response.redirected) console.log(`[Redirected to ${response.url} ]`);
  if (!response.ok) console.log(`[HTTP ${response.status} ${response.statusText}]`);
  console.log(page.trim() || "[The page has no text. It may need a browser to run its scripts.]");
  process.exitCode = response.ok ? 0 : 1;
}

print(process.argv[2] ?? "").catch(({ message, cause }) => {
  console.log(`Cannot fetch the page: ${(cause?.message || cause?.code || message).replace(/\.$/, "")}.`);
  process.exitCode = 1;
});
