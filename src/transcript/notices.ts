import { textOf } from "../core/content.ts";
import type { Event } from "../core/events.ts";
import type { NoticeItem } from "./items.ts";

type Notice = Omit<NoticeItem, "kind" | "id">;

const REPLACEMENTS = {
  cleared: "Old results were trimmed from the prompt, to fit the model's window.",
  compacted: "The older conversation was replaced with a summary.",
  rewound: "The conversation went back to an earlier point.",
};

export const CRASH: Notice = {
  code: "crash",
  level: "warning",
  text: "The process stopped here, and another took over.",
};
export const REWRITTEN: Notice = { code: "rewritten", level: "info", text: "A guardrail rewrote the answer:" };

/** What an event tells a reader by itself, in the same words in every view. */
export function noticeOf(event: Event): Notice | undefined {
  switch (event.type) {
    case "session.forked":
      return { code: "forked", level: "info", text: `Forked from ${event.data.session}.`, session: event.data.session };
    case "message.screened": {
      const text = textOf(event.content);
      if (event.data.blocked) return { code: "blocked", level: "warning", text: `The message was blocked. ${text}` };
      return text ? { code: "rewritten", level: "info", text: `A guardrail rewrote the message: ${text}` } : undefined;
    }
    case "signal.received":
      return { code: "signal", level: "info", text: `The signal ${event.data.name} arrived.` };
    case "model.replied":
      if (!event.data.cut) return undefined;
      return { code: "cut", level: "warning", text: "The reply was cut short by the model's limit on output." };
    case "model.overflowed":
      return { code: "overflowed", level: "info", text: "The prompt did not fit the model's window." };
    case "context.replaced":
      return { code: event.data.cause, level: "info", text: REPLACEMENTS[event.data.cause] };
    case "run.failed":
      return { code: "failed", level: "error", text: event.data.message };
    case "turn.ended": {
      const { status, error } = event.data;
      if (status === "completed") return undefined;
      return {
        code: status,
        level: status === "failed" ? "error" : "warning",
        text: error?.message ?? "The turn was interrupted.",
      };
    }
    default:
      return undefined;
  }
}
