import { type RecallItem, recallItems } from "../context/recall.ts";
import { text } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { strict } from "../core/options.ts";
import { content } from "./context.ts";
import { type Tool, tool } from "./tool.ts";

const NAME = "recall";
const PAGE = 8000;
const MAX_MATCHES = 20;
/** So that one long result cannot fill the list. */
const MATCHES_EACH = 3;
const AROUND = 100;

interface Input {
  query?: string;
  id?: string;
  offset?: number;
}

/** Lets a model search and read back whatever was cut, cleared or compacted out of its own session's prompt. */
export const recallTool: Tool = tool({
  name: NAME,
  description: "Get back what was cut or compacted from this conversation: search it for exact text, or read by id.",
  input: strict({
    type: "object",
    properties: {
      query: { type: "string", maxLength: 1000 },
      id: { type: "string", description: "As in c12 or e7" },
      offset: { type: "integer", minimum: 0 },
    },
  }),
  readOnly: true,
  async run(input, ctx) {
    const { query, id, offset = 0 } = input as Input;
    const past = recallItems(await ctx.events());
    const named = id ? past.find((item) => item.id === id.trim().split(" ").at(-1)) : undefined;
    if (id && !named) throw new PerdureError("invalid-input", `Nothing has the id ${id}. Search with a query instead.`);
    if (query) return search(named ? [named] : past.filter(({ source }) => source !== NAME), query);
    if (named) return read(named, offset);
    throw new PerdureError("invalid-input", "Give a query to search for, or an id to read.");
  },
});

function read({ text: whole, images }: RecallItem, offset: number) {
  const end = offset + PAGE;
  const more = end < whole.length ? `\n[${whole.length - end} characters follow. Go on with the offset ${end}.]` : "";
  const page = whole.slice(offset, end) || `[It has only ${whole.length} characters.]`;
  return content(text(page.toWellFormed() + more), ...(offset ? [] : images));
}

function search(past: RecallItem[], query: string): string {
  const pattern = new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const max = past.length === 1 ? MAX_MATCHES : MATCHES_EACH;
  const found = past.flatMap(({ id, source, text: whole }) => {
    const lines: string[] = [];
    for (const { index } of whole.matchAll(pattern)) {
      const start = Math.max(0, index - AROUND);
      const excerpt = whole.slice(start, index + query.length + AROUND).replace(/\s+/g, " ");
      if (lines.push(`${id} (${source}), offset ${start}: ${excerpt.toWellFormed()}`) === max) break;
    }
    return lines;
  });
  if (found.length <= MAX_MATCHES) return found.join("\n") || "No match. The search is for exact text, in any case.";
  const between = `[${found.length - MAX_MATCHES} more between these. Use a longer query.]`;
  return [...found.slice(0, MAX_MATCHES / 2), between, ...found.slice(-MAX_MATCHES / 2)].join("\n");
}
