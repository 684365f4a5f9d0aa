// Changes to a request that some servers need. Each is logged by name, so its effect on a prompt must never change.

import { hash } from "node:crypto";
import type { Message, Prompt, RequestOptions, Setup } from "../context/prompt.ts";
import { fileAsText, text } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import type { Workaround } from "../core/events.ts";
import type { ModelError } from "./model.ts";
import { memoise, type PromptPart, partsOf, rewrite } from "./parts.ts";
import { alternate, callsAsText, instructionsAsUser, shortIds } from "./templates.ts";
import { describeTools, toolsInInstructionsOnly } from "./tools-as-text.ts";

type PromptChange = (prompt: Prompt) => Prompt;

interface WorkaroundRule {
  /** Ends the sentence "Asking again ...". */
  description: string;
  /** Matches the errors that need it. */
  pattern?: RegExp;
  /** The details to log with the name. Undefined means that the rule does not apply. */
  details?(refused: Prompt, serverMessage: string): Omit<Workaround, "name"> | undefined;
  /** Where there is nothing to change, the result holds the same messages and setup. */
  change(details: Workaround): PromptChange;
}

/** Per request. Contradictory errors from a server could otherwise add workarounds for ever. */
export const MAX_WORKAROUNDS = 6;

/** What Google says to send for a call that Gemini did not make, or whose signature is gone. */
const DUMMY_SIGNATURE = { extra_content: { google: { thought_signature: "skip_thought_signature_validator" } } };

const ROLE_ORDER =
  /must alternate|alternat\w+ (between )?(user|roles)|unexpected role|expected last role|(successive|consecutive) (user|assistant|messages)|roles? .{0,60}(cannot|must not|can't) follow/i;

/** In the order that they are tried. */
const RULES: Record<string, WorkaroundRule> = {
  "files-as-text": {
    description: "with the files as text",
    pattern: /pdf|document|file_data|input_file|\bfiles?\b|content.type/i,
    ...dropping(["file"]),
  },
  "no-images": {
    description: "without the images",
    pattern: /image|vision|multi-?modal/i,
    ...dropping(["image"]),
  },
  "stand-in-signatures": {
    description: "with stand-ins for the missing signatures",
    pattern: /missing a .?thought_signature/i, // Gemini 3 and later
    change: inReplies((reply) => {
      const [first, ...rest] = reply.calls;
      if (!first || first.opaque) return reply;
      return { ...reply, calls: [{ ...first, opaque: { type: "opaque", item: DUMMY_SIGNATURE } }, ...rest] };
    }),
  },
  "blank-reasoning": {
    description: "with blanks for the missing reasoning",
    pattern: /reasoning_content.{0,40}(must be passed|is missing)|missing .?reasoning_content/i, // DeepSeek, Kimi
    change: inReplies((reply) =>
      reply.parts.some(isReasoning) ? reply : { ...reply, parts: [{ type: "reasoning", text: " " }, ...reply.parts] },
    ),
  },
  "no-reasoning": {
    description: "without any reasoning",
    // Groq, Cerebras, Mistral
    pattern:
      /reasoning(_content|['"`]).{0,40}(unsupported|not permitted)|(unrecognized|not permitted).{0,80}reasoning_content/i,
    change: inReplies((reply) => rewrite(reply, { keep: (part) => !isReasoning(part) })),
  },
  "no-temperature": {
    description: "without the temperature",
    pattern: /temperature.{0,60}(deprecated|support)/i,
    ...without("temperature"),
  },
  "no-effort": {
    description: "without the effort",
    pattern: /effort.{0,60}support|support.{0,60}effort|not support thinking|verified to generate reasoning summaries/i,
    ...without("effort"),
  },
  "output-limit": {
    description: "with a lower output limit",
    pattern: /max_(completion_|output_)?tokens|in the (output|completion)/i,
    details(refused, serverMessage) {
      const value = outputLimitIn(serverMessage);
      return value && value < (refused.setup.options.maxOutputTokens ?? Number.POSITIVE_INFINITY)
        ? { value }
        : undefined;
    },
    change: ({ value }) =>
      inOptions((options) => ({
        ...options,
        maxOutputTokens: Math.min(Number(value), options.maxOutputTokens ?? Number(value)),
      })),
  },
  "no-earlier-reasoning": {
    description: "without the earlier reasoning",
    pattern: /signature|encrypted.content|thinking.{0,30}block|reasoning_(content|details)|type 'reasoning'/i,
    ...dropping(["reasoning", "opaque"]),
  },
  "short-ids": {
    description: "with call ids of nine characters",
    pattern: /call.?ids?\b.{0,120}(length (of )?9|9 (alphanumeric|char)|\{9\})/i, // Mistral
    change: () => shortIds,
  },
  "described-tools": {
    description: "with the tools described in the instructions",
    // No server says that it has dropped the tools, so only a model's name calls for this.
    change: () => describeTools,
  },
  "tools-as-text": {
    description: "with the tools described in the instructions, and calls as text",
    pattern: /does not support tools|no endpoints found that support tool use/i, // Ollama, OpenRouter
    change: () => (prompt) => callsAsText(toolsInInstructionsOnly(prompt)),
  },
  "no-system-role": {
    description: "with the instructions in the first message",
    pattern:
      /system (role|message|prompt)s?.{0,20} not (supported|allowed)|not support.{0,12}system|developer instruction is not enabled|only user and assistant roles/i,
    change: () => instructionsAsUser,
  },
  "alternate-roles": {
    description: "with the user and the assistant in turns",
    pattern: ROLE_ORDER,
    change: () => alternate,
  },
  "calls-as-text": {
    description: "with calls and results as text",
    // Gemma's template counts a result as a turn that is not the user's.
    pattern: new RegExp(
      `${ROLE_ORDER.source}|only user and assistant roles|(unknown|invalid|unsupported) role.{0,4}tool`,
      "i",
    ),
    change: () => callsAsText,
  },
};

/** The workarounds that a model's name implies, so that no request has to fail first. */
export function workaroundsFor(modelId: string): Workaround[] | undefined {
  if (/(mis|mix|dev|code|magi|mini|pix)s?tral/i.test(modelId))
    return [{ name: "short-ids" }, { name: "alternate-roles" }];
  // Before Gemma 4, the template leaves the tools out.
  if (/gemma[-_ ]?[23](?!\d)/i.test(modelId)) return [{ name: "described-tools" }, { name: "alternate-roles" }];
  return /gemma/i.test(modelId) ? [{ name: "alternate-roles" }] : undefined;
}

/**
 * Finds a workaround for an error from `prompt`, which was sent with `known`. Returns the new list, and a description.
 */
export function learnWorkaround(error: ModelError, prompt: Prompt, known: readonly Workaround[] = []) {
  const { code, retryable, serverMessage } = error;
  if (["model-auth", "model-quota", "model-rate-limit"].includes(code)) return undefined;
  if (retryable && !/support/i.test(serverMessage)) return undefined;
  const sent = withWorkarounds(prompt, known);
  for (const [name, rule] of Object.entries(RULES)) {
    if (!rule.pattern?.test(serverMessage) || (code === "context-overflow" && name !== "output-limit")) continue;
    const details = rule.details ? rule.details(sent, serverMessage) : {};
    if (!details) continue;
    const added = { name, ...details };
    if (isSame(changeOf(added)(sent), sent)) continue;
    // Those that reshape the history come last, since the others may leave them more to do.
    const all = [...known.filter((one) => one.name !== name || rule.details), added];
    return { plan: rule.description, workarounds: all.toSorted((a, b) => LAST.indexOf(a.name) - LAST.indexOf(b.name)) };
  }
  return undefined;
}

const LAST = ["no-system-role", "calls-as-text", "alternate-roles"];

export const withWorkarounds = (prompt: Prompt, workarounds: readonly Workaround[] = []): Prompt =>
  workarounds.reduce((changed, workaround) => changeOf(workaround)(changed), prompt);

const changeOf = memoise((workaround: Workaround): PromptChange => {
  const rule = Object.hasOwn(RULES, workaround.name) ? RULES[workaround.name] : undefined;
  if (rule) return rule.change(workaround);
  const cause = `The session's requests use the workaround "${workaround.name}", which this Perdure lacks`;
  throw new PerdureError("newer-format", `${cause}. Upgrade Perdure.`);
});

const isReasoning = ({ type }: PromptPart) => type === "reasoning";

const isSame = (one: Prompt, other: Prompt) =>
  one.setup === other.setup &&
  one.messages.length === other.messages.length &&
  one.messages.every((message, index) => message === other.messages[index]);

function inMessages(change: (message: Message) => Message): PromptChange {
  const changed = memoise(change);
  return (prompt) => ({ ...prompt, messages: prompt.messages.map(changed) });
}

function inReplies(change: (reply: Message & { role: "assistant" }) => Message) {
  return () => inMessages((message) => (message.role === "assistant" ? change(message) : message));
}

function inOptions(change: (options: RequestOptions) => RequestOptions | undefined): PromptChange {
  const changed = memoise((setup: Setup) => {
    const options = change(setup.options);
    return options ? { ...setup, options } : setup;
  });
  return (prompt) => ({ ...prompt, setup: changed(prompt.setup) });
}

/** Drops only the rejected value, since the session may later be given one that the model accepts. */
function without(option: "temperature" | "effort"): Pick<WorkaroundRule, "details" | "change"> {
  return {
    details: ({ setup: { options } }) => (options[option] === undefined ? undefined : { value: options[option] }),
    change: ({ value }) =>
      inOptions((options) => (options[option] === value ? { ...options, [option]: undefined } : undefined)),
  };
}

const digestOf = memoise((part: PromptPart) => hash("sha256", JSON.stringify(part)).slice(0, 12));

/**
 * Drops only the parts that were in the rejected history, such as a damaged image or reasoning signed for another
 * account.
 */
function dropping(types: PromptPart["type"][]): Pick<WorkaroundRule, "details" | "change"> {
  return {
    details({ messages }) {
      const suspects = messages
        .flatMap((message) => partsOf(message).filter((part) => "data" in part || message.role === "assistant"))
        .filter((part) => types.includes(part.type));
      return suspects.length > 0 ? { parts: [...new Set(suspects.map(digestOf))] } : undefined;
    },
    change({ parts }) {
      const digests = new Set(parts);
      const isRefused = (part: PromptPart) => types.includes(part.type) && digests.has(digestOf(part));
      const note = text("[An image was left out: the model's server refused it.]");
      return inMessages((message) =>
        rewrite(message, {
          image: (part) => (isRefused(part) ? note : part),
          file: (part) => (isRefused(part) ? fileAsText(part) : part),
          keep: (part) => !isRefused(part),
        }),
      );
    },
  };
}

/** The output limit that an error gives, or one that leaves most of a small window to the prompt. */
function outputLimitIn(serverMessage: string): number | undefined {
  const [, window, asked] = /context length is (\d+).*?(\d+) in the (?:output|completion)/i.exec(serverMessage) ?? [];
  if (window) return Number(asked) > Number(window) / 4 ? Math.floor(Number(window) / 4) : undefined;
  if (/context/i.test(serverMessage)) return undefined;
  const named = /tokens: \d+ > (\d+)|(?:at most|less than or equal to|range of max_tokens is \[1,) `?(\d+)/i.exec(
    serverMessage,
  );
  return Number(named?.[1] ?? named?.[2]) || undefined;
}
