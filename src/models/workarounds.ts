// Changes to a request that a server forces. Each is logged by name, so its effect on a prompt must never change.

import { hash } from "node:crypto";
import type { Message, Prompt, RequestOptions, Setup } from "../context/prompt.ts";
import { fileAsText, text } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import type { Workaround } from "../core/events.ts";
import type { ModelError } from "./model.ts";
import { type PromptPart, partsOf, remembered, rewrite } from "./parts.ts";
import { alternate, callsAsText, instructionsAsUser, shortIds } from "./templates.ts";
import { describeTools, toolsInInstructionsOnly } from "./tools-as-text.ts";

type Change = (prompt: Prompt) => Prompt;

interface Rule {
  /** Ends the sentence "Asking again ...". */
  plan: string;
  /** Of the refusals that call for it. */
  wording?: RegExp;
  /** What to log beside the name. Without an answer, the rule does not apply. */
  details?(refused: Prompt, said: string): Omit<Workaround, "name"> | undefined;
  /** Where there is nothing to change, the result holds the same messages and setup. */
  change(details: Workaround): Change;
}

/** For one request. A server whose demands contradict each other could otherwise be given in to for ever. */
export const MOST_WORKAROUNDS = 6;

/** What Google says to send for a call that Gemini did not make, or whose signature is gone. */
const STAND_IN = { extra_content: { google: { thought_signature: "skip_thought_signature_validator" } } };

const ROLE_ORDER =
  /must alternate|alternat\w+ (between )?(user|roles)|unexpected role|expected last role|(successive|consecutive) (user|assistant|messages)|roles? .{0,60}(cannot|must not|can't) follow/i;

/** In the order that they are tried. */
const RULES: Record<string, Rule> = {
  "files-as-text": {
    plan: "with the files as text",
    wording: /pdf|document|file_data|input_file|\bfiles?\b|content.type/i,
    ...dropping(["file"]),
  },
  "no-images": {
    plan: "without the images",
    wording: /image|vision|multi-?modal/i,
    ...dropping(["image"]),
  },
  "stand-in-signatures": {
    plan: "with stand-ins for the missing signatures",
    wording: /missing a .?thought_signature/i, // Gemini 3 and later
    change: inReplies((reply) => {
      const [first, ...rest] = reply.calls;
      if (!first || first.opaque) return reply;
      return { ...reply, calls: [{ ...first, opaque: { type: "opaque", item: STAND_IN } }, ...rest] };
    }),
  },
  "blank-reasoning": {
    plan: "with blanks for the missing reasoning",
    wording: /reasoning_content.{0,40}(must be passed|is missing)|missing .?reasoning_content/i, // DeepSeek, Kimi
    change: inReplies((reply) =>
      reply.parts.some(isReasoning) ? reply : { ...reply, parts: [{ type: "reasoning", text: " " }, ...reply.parts] },
    ),
  },
  "no-reasoning": {
    plan: "without any reasoning",
    // Groq, Cerebras, Mistral
    wording:
      /reasoning(_content|['"`]).{0,40}(unsupported|not permitted)|(unrecognized|not permitted).{0,80}reasoning_content/i,
    change: inReplies((reply) => rewrite(reply, { keep: (part) => !isReasoning(part) })),
  },
  "no-temperature": {
    plan: "without the temperature",
    wording: /temperature.{0,60}(deprecated|support)/i,
    ...without("temperature"),
  },
  "no-effort": {
    plan: "without the effort",
    wording: /effort.{0,60}support|support.{0,60}effort|not support thinking|verified to generate reasoning summaries/i,
    ...without("effort"),
  },
  "output-limit": {
    plan: "with a lower output limit",
    wording: /max_(completion_|output_)?tokens|in the (output|completion)/i,
    details(refused, said) {
      const value = outputLimitIn(said);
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
    plan: "without the earlier reasoning",
    wording: /signature|encrypted.content|thinking.{0,30}block|reasoning_(content|details)|type 'reasoning'/i,
    ...dropping(["reasoning", "opaque"]),
  },
  "short-ids": {
    plan: "with call ids of nine characters",
    wording: /call.?ids?\b.{0,120}(length (of )?9|9 (alphanumeric|char)|\{9\})/i, // Mistral
    change: () => shortIds,
  },
  "described-tools": {
    plan: "with the tools described in the instructions",
    // No server says that it has dropped the tools, so only a model's name calls for this.
    change: () => describeTools,
  },
  "tools-as-text": {
    plan: "with the tools described in the instructions, and calls as text",
    wording: /does not support tools|no endpoints found that support tool use/i, // Ollama, OpenRouter
    change: () => (prompt) => callsAsText(toolsInInstructionsOnly(prompt)),
  },
  "no-system-role": {
    plan: "with the instructions in the first message",
    wording:
      /system (role|message|prompt)s?.{0,20} not (supported|allowed)|not support.{0,12}system|developer instruction is not enabled|only user and assistant roles/i,
    change: () => instructionsAsUser,
  },
  "alternate-roles": {
    plan: "with the user and the assistant in turns",
    wording: ROLE_ORDER,
    change: () => alternate,
  },
  "calls-as-text": {
    plan: "with calls and results as text",
    // Gemma's template counts a result as a turn that is not the user's.
    wording: new RegExp(
      `${ROLE_ORDER.source}|only user and assistant roles|(unknown|invalid|unsupported) role.{0,4}tool`,
      "i",
    ),
    change: () => callsAsText,
  },
};

/** What a model's name shows that its template needs, so that no request has to be refused first. */
export function workaroundsFor(modelId: string): Workaround[] | undefined {
  if (/(mis|mix|dev|code|magi|mini|pix)s?tral/i.test(modelId))
    return [{ name: "short-ids" }, { name: "alternate-roles" }];
  // Before Gemma 4, the template leaves the tools out.
  if (/gemma[-_ ]?[23](?!\d)/i.test(modelId)) return [{ name: "described-tools" }, { name: "alternate-roles" }];
  return /gemma/i.test(modelId) ? [{ name: "alternate-roles" }] : undefined;
}

/** The workarounds that may cure a refusal of `prompt`, which was sent with those in `known`, and what is new in them. */
export function learnWorkaround(error: ModelError, prompt: Prompt, known: readonly Workaround[] = []) {
  const { code, retryable, said } = error;
  if (["model-auth", "model-quota", "model-rate-limit"].includes(code)) return undefined;
  if (retryable && !/support/i.test(said)) return undefined;
  const sent = withWorkarounds(prompt, known);
  for (const [name, rule] of Object.entries(RULES)) {
    if (!rule.wording?.test(said) || (code === "context-overflow" && name !== "output-limit")) continue;
    const details = rule.details ? rule.details(sent, said) : {};
    if (!details) continue;
    const added = { name, ...details };
    if (isSame(changeOf(added)(sent), sent)) continue;
    // Those that reshape the history come last, since the others may leave them more to do.
    const all = [...known.filter((one) => one.name !== name || rule.details), added];
    return { plan: rule.plan, workarounds: all.toSorted((a, b) => LAST.indexOf(a.name) - LAST.indexOf(b.name)) };
  }
  return undefined;
}

const LAST = ["no-system-role", "calls-as-text", "alternate-roles"];

/** The prompt as the server takes it. */
export const withWorkarounds = (prompt: Prompt, workarounds: readonly Workaround[] = []): Prompt =>
  workarounds.reduce((changed, workaround) => changeOf(workaround)(changed), prompt);

const changeOf = remembered((workaround: Workaround): Change => {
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

function inMessages(change: (message: Message) => Message): Change {
  const changed = remembered(change);
  return (prompt) => ({ ...prompt, messages: prompt.messages.map(changed) });
}

function inReplies(change: (reply: Message & { role: "assistant" }) => Message) {
  return () => inMessages((message) => (message.role === "assistant" ? change(message) : message));
}

function inOptions(change: (options: RequestOptions) => RequestOptions | undefined): Change {
  const changed = remembered((setup: Setup) => {
    const options = change(setup.options);
    return options ? { ...setup, options } : setup;
  });
  return (prompt) => ({ ...prompt, setup: changed(prompt.setup) });
}

/** Only the value that was refused goes, since the session may later be given one that the model takes. */
function without(option: "temperature" | "effort"): Pick<Rule, "details" | "change"> {
  return {
    details: ({ setup: { options } }) => (options[option] === undefined ? undefined : { value: options[option] }),
    change: ({ value }) =>
      inOptions((options) => (options[option] === value ? { ...options, [option]: undefined } : undefined)),
  };
}

const digestOf = remembered((part: PromptPart) => hash("sha256", JSON.stringify(part)).slice(0, 12));

/** Only the parts that were in the refused history go: a damaged image, or reasoning signed for another account. */
function dropping(types: PromptPart["type"][]): Pick<Rule, "details" | "change"> {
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

/** The limit on output that a refusal names, or one that leaves most of a small window to the prompt. */
function outputLimitIn(said: string): number | undefined {
  const [, window, asked] = /context length is (\d+).*?(\d+) in the (?:output|completion)/i.exec(said) ?? [];
  if (window) return Number(asked) > Number(window) / 4 ? Math.floor(Number(window) / 4) : undefined;
  if (/context/i.test(said)) return undefined;
  const named = /tokens: \d+ > (\d+)|(?:at most|less than or equal to|range of max_tokens is \[1,) `?(\d+)/i.exec(said);
  return Number(named?.[1] ?? named?.[2]) || undefined;
}
