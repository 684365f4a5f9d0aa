import { seqOf } from "../../core/events.ts";
import { type Extension, type SessionContext, type Tool, tool } from "../../index.ts";
import { inputOf } from "../tools/input.ts";

/** The record "todos" holds a list of these. */
export interface Todo {
  text: string;
  status: "pending" | "in_progress" | "done";
}

/** When the list was last written: the step, and the event that asked for it. */
interface Written {
  step: number;
  seq: number;
}

const STALE_AFTER_STEPS = 10;

export const todoTool: Tool = tool({
  name: "todo",
  description: "Replace your todo list. Use it for work of several steps, and update it as you go.",
  input: inputOf<{ items: Todo[] }>(["items"], {
    items: {
      type: "array",
      maxItems: 100,
      items: {
        type: "object",
        properties: {
          text: { type: "string", maxLength: 1000 },
          status: { type: "string", enum: ["pending", "in_progress", "done"] },
        },
        required: ["text", "status"],
      },
    },
  }),
  // It changes only the session's own log.
  readOnly: true,
  async run({ items }, ctx) {
    const written: Written = { step: ctx.steps, seq: seqOf(ctx.callId) };
    await Promise.all([ctx.remember("todos", items), ctx.remember("todos.written", written)]);
    return `${items.filter(({ status }) => status === "done").length} of ${items.length} done.`;
  },
});

/** Repeats an unfinished list once the call that wrote it is far back in the prompt, or gone from it. */
export const todoReminder: Extension = {
  async notes(ctx) {
    const items = ctx.recall<Todo[]>("todos") ?? [];
    const written = ctx.recall<Written>("todos.written");
    if (!written || items.every(({ status }) => status === "done")) return [];
    // The text changes once a period, and so the note is added once a period.
    const age = Math.floor((ctx.steps - written.step) / STALE_AFTER_STEPS) * STALE_AFTER_STEPS;
    if (age <= 0 && !(await wasDroppedFromPrompt(written, ctx))) return [];
    const since = age > 0 ? `, ${age} or more steps ago` : "";
    const heading = `Your todo list, as you wrote it at step ${written.step}${since}. Update it if it is out of date.`;
    return [
      { topic: "todos", text: [heading, ...items.map(({ status, text }) => `- [${status}] ${text}`)].join("\n") },
    ];
  },
};

async function wasDroppedFromPrompt({ seq }: Written, ctx: SessionContext): Promise<boolean> {
  return (await ctx.events(seq)).some(({ type, data }) => {
    if (type !== "context.replaced" || data.cause === "rewound") return false;
    return (data.cause === "compacted" ? data.keep : data.drop) >= seq;
  });
}
