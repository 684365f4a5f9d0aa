// A session as its end user may see it: the messages, the replies, and the model's own calls with their results. Events
// keep their place and what `fold` needs, so every view and protocol reads them as it reads a whole log.
// Each field is copied by name, so one that is added to an event later stays hidden until it is listed here.

import { dataOf, isPageOutput, json, type Part, text, textOf } from "../core/content.ts";
import type { Problem } from "../core/errors.ts";
import { callId, type Delta, type Draft, draft, type Event, type Waiting } from "../core/events.ts";
import { NO_USAGE } from "../core/usage.ts";

/** Their results are instructions, or come from logs. */
const PRIVATE_RESULTS = new Set(["skill", "memory", "recall", "subagents"]);
/** How the gateway's replacement for a lost or withheld result begins. An error's or a guardrail's text follows. */
const WITHHELD_RESULT = /^The call ran, (but|and) its /;
const VISIBLE_PARTS = new Set(["text", "json", "image", "file", "source"]);

export function problemForEndUser({ code }: Problem): Problem {
  return /^(limit|quota)/.test(code)
    ? { code: "limit", message: "The reply was stopped at a limit." }
    : { code: "failed", message: "The reply failed. Try again." };
}

/** What is for staff shows only that the session waits. */
export function waitForEndUser(wait: Waiting): Waiting {
  const { id, kind, until, approver, tool, input, preview } = wait;
  if (approver === "user") return { id, kind, until, approver, tool, input, preview };
  return { id, kind, until, approver: "staff" };
}

/** Takes a log's events in order, from the first. */
export class EndUserFilter {
  readonly #user?: string;
  readonly #agent: string;
  readonly #parts: Set<string>;
  /** The open calls whose results are part of the conversation. */
  readonly #shown = new Set<string>();
  /** Whether the model is writing a reply, and not a summary. */
  #isReplying = false;

  constructor({ user, agent, reasoning }: { user?: string; agent: string; reasoning?: boolean }) {
    this.#user = user;
    this.#agent = agent;
    this.#parts = reasoning ? new Set([...VISIBLE_PARTS, "reasoning"]) : VISIBLE_PARTS;
  }

  take(event: Event | Delta): Event | Delta | undefined {
    if (event.type === "delta") return this.#delta(event);
    const shown = this.#event(event);
    return shown && { seq: event.seq, time: event.time, ...shown };
  }

  #delta(delta: Delta): Delta | undefined {
    if (delta.kind === "reset") return { ...delta, text: "" };
    return this.#isReplying && (delta.kind === "input" || this.#parts.has(delta.kind)) ? delta : undefined;
  }

  #visible(content?: Part[]): Part[] | undefined {
    return content?.filter(({ type }) => this.#parts.has(type));
  }

  #own({ by }: { by?: string }): string | undefined {
    return by === this.#user ? by : undefined;
  }

  #event(event: Event): Draft | undefined {
    const { type, data, content } = event;
    switch (type) {
      case "session.created":
        return draft(type, { format: data.format, key: "" });
      case "session.forked":
        return draft(type, { ...pick(data, "continues"), key: "", session: "another session" });
      case "config.changed": {
        const output = Object(dataOf(content)).options?.output && {};
        const config = { ...pick(data, "projection"), agent: data.agent, model: "", limits: {} };
        return draft(type, config, content && [json({ options: { output } })]);
      }
      case "message.received":
        return draft(type, { ...pick(data, "id", "queue"), by: this.#own(data) }, this.#visible(content));
      case "message.screened":
        return draft(type, pick(data, "message", "blocked"));
      case "order.received": {
        const by = data.tool === this.#agent ? this.#own(data) : undefined;
        const order = { ...pick(data, "id", "quiet"), tool: this.#ordered(data.tool), by };
        return draft(type, order, by === undefined ? undefined : this.#visible(content));
      }
      case "interrupt.received":
        return draft(type, { by: this.#own(data), limit: data.limit && problemForEndUser(data.limit) });
      case "turn.started":
        return draft(type, pick(data, "order"));
      case "turn.ended": {
        const error = data.error && problemForEndUser(data.error);
        const answer = data.status === "completed" ? this.#visible(content) : undefined;
        return draft(type, { ...pick(data, "status", "answer", "earlier"), error }, answer);
      }
      case "run.failed":
        return draft(type, { ...pick(data, "retryable"), ...problemForEndUser(data) });
      case "model.requested":
        this.#isReplying = data.purpose === "step";
        return draft(type, pick(data, "purpose", "admits"));
      case "model.replied": {
        const reply = { ...pick(data, "calls", "cut", "paused", "interrupted", "refused"), usage: NO_USAGE };
        return draft(type, reply, this.#isReplying && !data.refused ? this.#visible(content) : undefined);
      }
      case "context.replaced":
        return data.cause === "rewound" ? draft(type, pick(data, "cause", "to")) : undefined;
      case "call.requested": {
        const isModels = !data.parent && !data.follows && data.order === undefined;
        const name = isModels ? data.name : data.order === undefined ? "" : this.#ordered(data.name);
        if (name && !PRIVATE_RESULTS.has(name)) this.#shown.add(callId(event.seq));
        const call = { ...pick(data, "kind", "parent", "order", "follows", "readOnly", "shielded"), name, hash: "" };
        return draft(type, call, isModels ? this.#visible(content) : undefined);
      }
      case "call.reviewed": {
        // What a guardrail adds to an input is the app's own business.
        const isShown = data.edited && this.#shown.has(data.call);
        return draft(type, pick(data, "call", "edited"), isShown ? this.#visible(content) : undefined);
      }
      case "call.finished": {
        const isShown = this.#shown.delete(data.call) && !WITHHELD_RESULT.test(textOf(content));
        const result = isShown
          ? content?.filter((part) => this.#parts.has(part.type) || isPageOutput(part))
          : undefined;
        const finished = pick(data, "call", "status");
        return draft(type, finished, data.status === "ok" ? result : [text("The call did not succeed.")]);
      }
      case "wait.opened":
        return draft(type, pick(data, "call", "kind", "until", "approver", "failures", "busy"));
      case "wait.answered": {
        const by = this.#own(data);
        const answer = { ...pick(data, "wait", "answer", "expired"), by };
        return draft(type, answer, by === undefined ? undefined : this.#visible(content));
      }
      case "child.reported": {
        const waiting = data.waiting.map((wait) => pick(wait, "id", "kind", "until", "approver"));
        return draft(type, { ...pick(data, "call", "seen", "wakeAt"), usage: NO_USAGE, waiting });
      }
      case "call.started":
        return draft(type, pick(data, "call", "recovery", "checking"));
      case "call.lost":
        return draft(type, pick(data, "call", "cause"));
      case "call.returned":
        return draft(type, pick(data, "call", "status"));
      case "call.reset":
      case "call.parked":
      case "call.cancelled":
      case "call.detached":
        return draft(type, pick(data, "call"));
      case "epoch.opened":
        return draft(type, {});
      default:
        return undefined;
    }
  }

  /** A workflow's own turn is the conversation. A call that staff made beside it has no name. */
  #ordered(tool: string): string {
    return tool === this.#agent ? tool : "";
  }
}

function pick<T extends object, K extends keyof T>(from: T, ...names: K[]): Pick<T, K> {
  return Object.fromEntries(names.flatMap((name) => (from[name] === undefined ? [] : [[name, from[name]]]))) as Pick<
    T,
    K
  >;
}
