import type { Message } from "../context/prompt.ts";
import { text, textOf } from "../core/content.ts";
import type { Usage } from "../core/usage.ts";
import type { Model } from "../models/model.ts";

export interface ScriptedRequest {
  /** How many replies the session has had, from 0. A request that is made again after a crash has the same number. */
  step: number;
  purpose: string;
  instructions: string;
  messages: readonly Message[];
  /** The text of the results of the last reply's calls. */
  readonly results: string[];
  signal: AbortSignal;
}

export interface ScriptedReply {
  text?: string;
  /** An `input` that is a string is sent as it is, so it can be broken JSON. */
  calls?: { name: string; input?: unknown }[];
  usage?: Partial<Usage>;
}

/** A model with no server. Its window has no limit, unless one is given. */
export function scriptedModel(
  script: (request: ScriptedRequest) => ScriptedReply | Promise<ScriptedReply>,
  { id = "scripted/model", window = Number.POSITIVE_INFINITY } = {},
): Model {
  return {
    id,
    window: () => window,
    async reply({ setup, messages }, { step, purpose, signal, onDelta }) {
      const reply = await script({
        step,
        purpose,
        instructions: setup.instructions,
        messages,
        signal,
        get results() {
          const last = messages.findLast((message) => message.role === "results");
          return last?.results.map(({ parts }) => textOf(parts)) ?? [];
        },
      });
      if (reply.text) onDelta({ type: "delta", kind: "text", text: reply.text });
      return {
        parts: reply.text ? [text(reply.text)] : [],
        calls: (reply.calls ?? []).map(({ name, input = {} }) => ({
          name,
          arguments: typeof input === "string" ? input : JSON.stringify(input),
        })),
        usage: { inputTokens: 0, cachedTokens: 0, outputTokens: 0, ...reply.usage },
      };
    },
  };
}
