import { dataOf, textOf } from "../core/content.ts";
import { callId, type Event, waitId } from "../core/events.ts";
import { describeInput, describeUsage } from "./format.ts";
import { excerpt, paint } from "./output.ts";

/** An event as one readable line, plus the stack of an error. `log --json` has every field. */
export function describeEvent(event: Event): string {
  const time = new Date(event.time).toTimeString().slice(0, 8);
  const prefix = paint("dim", `${String(event.seq).padStart(4)}  ${time}`, process.stdout);
  const fields = summaryFields(event).filter((word) => word !== undefined && word !== "");
  const line = `${prefix}  ${excerpt(event.type).padEnd(16)}  ${excerpt(fields.join(" "), 120)}`.trimEnd();
  return [line, ...stackLines(event)].join("\n");
}

export function stackLines({ data }: Event): string[] {
  const frames = "stack" in data && typeof data.stack === "string" ? data.stack.split("\n") : [];
  return frames.map((frame) => `      ${excerpt(frame, 400)}`);
}

function summaryFields(event: Event): unknown[] {
  const text = textOf(event.content);
  switch (event.type) {
    case "session.created":
      return [`format ${event.data.format}`];
    case "config.changed":
      return [event.data.agent, event.data.model];
    case "message.received":
    case "note.added":
      return [text];
    case "model.requested":
      return [event.data.purpose];
    case "model.replied":
      return [text || describeUsage(event.data.usage)];
    case "call.requested":
      return [callId(event.seq), event.data.name, describeInput(dataOf(event.content))];
    case "call.started":
      return [event.data.call, event.data.checking && "(a check on the lost attempt)"];
    case "call.finished":
      return [event.data.call, `${event.data.status}${text && ":"}`, text];
    case "wait.opened":
      return [waitId(event.seq), event.data.kind, "for", event.data.call, event.data.reason ?? event.data.name];
    case "turn.ended":
      return [event.data.status, event.data.error?.message];
    case "run.failed":
      return [event.data.message];
    case "record":
      return [event.data.namespace, JSON.stringify(event.data.value)];
    default:
      return [...Object.entries(event.data).map(([key, value]) => `${key}=${JSON.stringify(value)}`), text];
  }
}
