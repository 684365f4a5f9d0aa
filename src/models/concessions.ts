import type { Message, Prompt, Setup } from "../context/prompt.ts";
import type { Fault } from "./faults.ts";
import { imageNote } from "./images.ts";
import { type PromptPart, partsOf, remembered, rewrite } from "./parts.ts";

interface Concession {
  /** Ends the sentence "Asking again ...". */
  plan: string;
  /** Of the refusal that calls for it. */
  wording: RegExp;
}

/** What Google says to send for a call that Gemini did not make, or whose signature is gone. */
const STAND_IN = { extra_content: { google: { thought_signature: "skip_thought_signature_validator" } } };

/** Where it has nothing to change, it returns the same messages and setup. */
type Amendment = (prompt: Prompt) => Prompt;

/** What a server wants of every request, given the one that it refused. */
const DEMANDS: (Concession & { amendment(refused: Prompt): Amendment })[] = [
  {
    plan: "with stand-ins for the missing signatures",
    wording: /missing a .?thought_signature/i, // Gemini 3 and later
    amendment: inReplies((reply) => {
      const [first, ...rest] = reply.calls;
      if (!first || first.opaque) return reply;
      return { ...reply, calls: [{ ...first, opaque: { type: "opaque", item: STAND_IN } }, ...rest] };
    }),
  },
  {
    plan: "with blanks for the missing reasoning",
    wording: /reasoning_content.{0,40}(must be passed|is missing)|missing .?reasoning_content/i, // DeepSeek, Kimi
    amendment: inReplies((reply) =>
      reply.parts.some(isReasoning) ? reply : { ...reply, parts: [{ type: "reasoning", text: " " }, ...reply.parts] },
    ),
  },
  {
    plan: "without any reasoning",
    // Groq, Cerebras, Mistral
    wording:
      /reasoning_content.{0,40}(unsupported|not permitted)|(unrecognized|not permitted).{0,80}reasoning_content/i,
    amendment: inReplies((reply) => rewrite(reply, { keep: (part) => !isReasoning(part) })),
  },
  {
    plan: "without the temperature",
    wording: /temperature.{0,60}(deprecated|support)/i,
    amendment: without("temperature"),
  },
  {
    plan: "without the effort",
    wording: /effort.{0,60}support|support.{0,60}effort|not support thinking|verified to generate reasoning summaries/i,
    amendment: without("effort"),
  },
];

/** What a server may refuse in one history: a damaged image, or reasoning that was signed for another account. */
const SUSPECTS: (Concession & { types: string[] })[] = [
  { plan: "without the images", wording: /image|vision|multi-?modal/i, types: ["image"] },
  {
    plan: "without the earlier reasoning",
    wording: /signature|encrypted.content|thinking.{0,30}block|reasoning_(content|details)|type 'reasoning'/i,
    types: ["reasoning", "opaque"],
  },
];

/**
 * What a server's refusals have taught. A model's name does not tell what its server insists on, and a request that
 * was refused once would be refused at every later step of the session.
 */
export class Concessions {
  readonly #amendments: Amendment[] = [];
  #refused?: WeakSet<PromptPart>;

  /** Says what will differ from `sent` from now on, if that may cure the fault. */
  learn(fault: Fault, sent: Prompt): string | undefined {
    if (fault.code === "model-auth" || fault.code === "model-quota" || fault.code === "model-rate-limit") return;
    if (fault.retryable && !/support/i.test(fault.said)) return;
    for (const { plan, wording, amendment } of DEMANDS) {
      const amend = amendment(sent);
      if (!wording.test(fault.said) || isSame(amend(sent), sent)) continue;
      this.#amendments.push(amend);
      return plan;
    }
    for (const { plan, wording, types } of SUSPECTS) {
      if (!wording.test(fault.said)) continue;
      const suspects = sent.messages
        .flatMap((message) => partsOf(message).filter((part) => part.type === "image" || message.role === "assistant"))
        .filter((part) => types.includes(part.type));
      if (suspects.length === 0) continue;
      this.#refused ??= new WeakSet();
      for (const part of suspects) this.#refused.add(part);
      return plan;
    }
    return undefined;
  }

  /** The prompt as this server will take it. */
  apply(prompt: Prompt): Prompt {
    const refused = this.#refused;
    let amended = prompt;
    if (refused) {
      const messages = prompt.messages.map((message) =>
        rewrite(message, {
          image: (part) => (refused.has(part) ? imageNote("the model's server refused it") : part),
          keep: (part) => !refused.has(part),
        }),
      );
      amended = { ...prompt, messages };
    }
    for (const amend of this.#amendments) amended = amend(amended);
    return amended;
  }
}

const isReasoning = ({ type }: PromptPart) => type === "reasoning";

const isSame = (one: Prompt, other: Prompt) =>
  one.setup === other.setup && one.messages.every((message, index) => message === other.messages[index]);

function inReplies(change: (reply: Message & { role: "assistant" }) => Message) {
  return (): Amendment => {
    const changed = remembered((message: Message) => (message.role === "assistant" ? change(message) : message));
    return (prompt) => ({ ...prompt, messages: prompt.messages.map(changed) });
  };
}

/** Only the value that was refused goes, since another agent may give the same model one that it takes. */
function without(option: "temperature" | "effort") {
  return ({ setup: { options } }: Prompt): Amendment => {
    const refused = options[option];
    const changed = remembered((setup: Setup) => ({ ...setup, options: { ...setup.options, [option]: undefined } }));
    const applies = ({ setup }: Prompt) => refused !== undefined && setup.options[option] === refused;
    return (prompt) => (applies(prompt) ? { ...prompt, setup: changed(prompt.setup) } : prompt);
  };
}
