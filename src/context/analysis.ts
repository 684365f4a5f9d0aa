// Analyses what fills a request's context window, and why the cached prefix was invalidated each time. It needs only a
// log.

import { dataOf } from "../core/content.ts";
import type { Event, Replacement } from "../core/events.ts";
import { fold } from "../core/fold.ts";
import type { Usage } from "../core/usage.ts";
import { Conversation } from "./conversation.ts";
import { callsOf, type Entry } from "./entries.ts";
import type { Setup } from "./prompt.ts";
import { Renderer } from "./render.ts";
import { bytesOf, sizeOf, sum, TokenRate } from "./size.ts";

/** Providers keep a prefix for about this long at least, in milliseconds. */
const CACHE_LIFE = 300_000;
const USUAL_CAUSE = "the window was filling up";

/** A request that could not reuse the previous request's cached prefix. */
interface PrefixBreak {
  /** The request's number, from 1. */
  request: number;
  /** `missed` means that the prefix was unchanged, but the server still read little of it from its cache. */
  cause: Replacement["cause"] | "model" | "setup" | "missed";
  reason: string;
  /** The request's input tokens that were not cached, once it has a reply. */
  uncachedTokens?: number;
}

/** One model request of a session, and the breaks of the prefix up to it. */
export interface ContextAnalysis {
  /** Its number, from 1, or 0 if the session has made none. */
  request: number;
  /** How many the session has made. */
  requests: number;
  model?: string;
  tokens: number;
  /** Whether the server counted `tokens`. If not, it is an estimate, as the parts' tokens always are. */
  counted: boolean;
  /** The largest first. */
  parts: { name: string; tokens: number }[];
  breaks: PrefixBreak[];
}

/** Analyses the nth model request of a whole log, from 1, or else the latest. */
export function analyseContext(events: readonly Event[], n?: number): ContextAnalysis {
  const requests = events.filter((event) => event.type === "model.requested");
  const request = Math.min(n ?? requests.length, requests.length);
  const past = events.slice(0, requests[request - 1]?.seq ?? 0);
  const withReply = events.slice(0, (requests[request]?.seq ?? events.length + 1) - 1);
  const { config, setup, context } = fold(past);
  const conversation = Conversation.of(past.slice(Math.max(0, context.from - 1)));
  const sizes = [...sizesOf(setupIn(past[(setup ?? 0) - 1]), conversation.entries)].filter(([, size]) => size > 0);

  const total = sum(sizes, ([, size]) => size);
  const count = withReply.slice(past.length).find((event) => event.type === "model.replied")?.data.usage.inputTokens;
  const tokens = count || new TokenRate(context.counted).tokens(total);
  const parts = sizes.map(([name, size]) => ({ name, tokens: Math.round((tokens * size) / total) }));
  return {
    request,
    requests: requests.length,
    model: config?.model,
    tokens,
    counted: Boolean(count),
    parts: parts.sort((one, other) => other.tokens - one.tokens),
    breaks: breaksIn(withReply),
  };
}

function setupIn(event: Event | undefined): Setup | undefined {
  const logged = dataOf(event?.content);
  // An erased setup is a string.
  return typeof logged === "object" ? (logged as Setup) : undefined;
}

const ENTRY_LABELS = { message: "your messages", note: "notes", summary: "summary", order: "your calls" };

function sizesOf(setup: Setup | undefined, entries: Entry[]): Map<string, number> {
  const sizes = new Map<string, number>();
  const add = (name: string, size: number) => sizes.set(name, (sizes.get(name) ?? 0) + size);
  add("instructions", bytesOf(setup?.instructions ?? ""));
  for (const tool of setup?.tools ?? []) add("tool definitions", bytesOf(JSON.stringify(tool)));
  for (const entry of entries) {
    if (entry.kind !== "step") {
      add(entry.kind === "note" && entry.topic ? `note: ${entry.topic}` : ENTRY_LABELS[entry.kind], entry.size ?? 0);
      continue;
    }
    const [reply, outcome] = new Renderer().render(entry);
    if (reply) add("replies and calls", sizeOf(reply));
    for (const [index, result] of (outcome?.role === "results" ? outcome.results : []).entries()) {
      const name = entry.cleared ? "cleared results" : `results of ${callsOf(entry)[index]?.name}`;
      add(name, sizeOf({ role: "results", results: [result] }));
    }
  }
  return sizes;
}

function breaksIn(events: readonly Event[]): PrefixBreak[] {
  const breaks: PrefixBreak[] = [];
  let requests = 0;
  let causes: Pick<PrefixBreak, "cause" | "reason">[] = [];
  let sinceReply: PrefixBreak[] = [];
  let last: Event<"model.replied"> | undefined;
  let setup: Setup | undefined;
  let reason = USUAL_CAUSE;
  for (const event of events) {
    if (event.type === "compaction.requested") reason = "it was asked for";
    if (event.type === "model.overflowed") reason = "the server refused the prompt as too long";
    if (event.type === "context.replaced")
      causes.push({ cause: event.data.cause, reason: reasonOf(event.data, reason) });
    if (event.type === "config.changed") {
      const { broke, model } = event.data;
      const next = setupIn(event) ?? setup;
      if (broke)
        causes.push({ cause: broke, reason: broke === "model" ? `The model became ${model}` : changeOf(setup, next) });
      setup = next;
    }
    if (event.type === "model.requested") {
      const found = (requests++ ? causes : []).map((cause) => ({ request: requests, ...cause }));
      breaks.push(...found);
      sinceReply.push(...found);
      causes = [];
      if (event.data.purpose === "step") reason = USUAL_CAUSE;
    }
    if (event.type !== "model.replied" || !event.data.usage.inputTokens) continue;
    const { usage } = event.data;
    const uncachedTokens = usage.inputTokens - usage.cachedTokens;
    const latest = sinceReply.at(-1);
    if (latest) latest.uncachedTokens = uncachedTokens;
    else if (last && isCacheMiss(last.data.usage, usage)) {
      breaks.push({
        request: requests,
        cause: "missed",
        reason: cacheMissReason(event.time - last.time),
        uncachedTokens,
      });
    }
    sinceReply = [];
    last = event;
  }
  return breaks;
}

/** A server that has never reported a cached token may have no cache to miss. */
const isCacheMiss = (before: Usage, now: Usage) =>
  before.cachedTokens > 0 && now.cachedTokens < before.cachedTokens / 2;

function cacheMissReason(pause: number): string {
  if (pause < CACHE_LIFE) return "The prefix held, but the server's cache missed it";
  return `The prefix held, but the server's cache had expired after ${Math.round(pause / 60_000)} minutes`;
}

function reasonOf(replacement: Replacement, reason: string): string {
  if (replacement.cause === "rewound") return "The conversation was taken back to an earlier point";
  if (replacement.cause === "compacted") return `The conversation was compacted, since ${reason}`;
  if (replacement.cap !== undefined) return `Texts too long for the window were cut to ${replacement.cap} characters`;
  if (replacement.drop) return `Old results and replies were dropped, since ${reason}`;
  return replacement.strip
    ? `Old results were stripped, since ${reason}`
    : `Outdated notes were removed, since ${reason}`;
}

function changeOf(before: Setup | undefined, after: Setup | undefined): string {
  const differs = (one: unknown, other: unknown) => JSON.stringify(one) !== JSON.stringify(other);
  const toolOf = (setup: Setup | undefined, name: string) => setup?.tools.find((tool) => tool.name === name);
  const names = new Set([before, after].flatMap((setup) => setup?.tools.map(({ name }) => name) ?? []));
  const tools = [...names].filter((name) => differs(toolOf(before, name), toolOf(after, name)));
  const changed = [
    differs(before?.instructions, after?.instructions) && "the instructions",
    tools.length > 0 && `the tools (${tools.join(", ")})`,
    differs(before?.options, after?.options) && "the request's options",
  ].filter(Boolean);
  return `A change of ${changed.join(" and ") || "agent"}`;
}
