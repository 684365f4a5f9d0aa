// A server with no reasoning parser leaves the model's reasoning at the start of its text, between tags.

const TAGS = [
  ["<think>", "</think>"],
  ["<thinking>", "</thinking>"],
  ["<thought>", "</thought>"],
  ["<seed:think>", "</seed:think>"],
  ["<|channel>thought", "<channel|>"],
  ["[THINK]", "[/THINK]"],
  ["◁think▷", "◁/think▷"],
] as const;

export const THINK_OPENERS = TAGS.map(([open]) => open);

/** If the text opens with a think tag: its closing tag, and all that follows the opening one. */
export function openedThinking(text: string): { close: string; rest: string } | undefined {
  const start = text.trimStart();
  const [open, close] = TAGS.find(([open]) => start.startsWith(open)) ?? [];
  return open && close && { close, rest: start.slice(open.length) };
}

/** Splits a whole text. A tag that is never closed opens reasoning only if the text is `unfinished`. */
export function splitThinking(text: string, unfinished = false): { reasoning: string; text: string } | undefined {
  const { close, rest } = openedThinking(text) ?? openedByTemplate(text) ?? {};
  if (!close || rest === undefined) return undefined;
  const end = rest.indexOf(close);
  if (end < 0) return unfinished ? { reasoning: rest.trim(), text: "" } : undefined;
  return { reasoning: rest.slice(0, end).trim(), text: rest.slice(end + close.length).trimStart() };
}

/** Some chat templates write the opening tag themselves. The closing one then has its own line, outside any code. */
function openedByTemplate(text: string): ReturnType<typeof openedThinking> {
  const end = text.indexOf("</think>");
  if (end < 0 || !/^\n<\/think>\n\n/.test(text.slice(Math.max(0, end - 1), end + 10))) return undefined;
  const before = text.slice(0, end);
  if (before.includes("<think>") || before.split("```").length % 2 === 0) return undefined;
  return { close: "</think>", rest: text };
}
