import type { Prompt } from "../context/prompt.ts";
import type { Fault } from "./faults.ts";
import { imageNote } from "./images.ts";
import { type PromptPart, partsOf, rewrite } from "./parts.ts";

const KINDS = [
  { name: "images", wording: /image|vision|multi-?modal/i, types: ["image"] },
  {
    name: "earlier reasoning",
    wording: /signature|encrypted.content|thinking.{0,30}block|reasoning_(content|details)|type 'reasoning'/i,
    types: ["reasoning", "opaque"],
  },
];

/**
 * What a server has refused in a history: a damaged image, any image if the model is blind, or reasoning that was
 * signed for another account. Sent again, it would fail every later request of the session.
 */
export class RefusedParts {
  readonly #parts = new WeakSet<PromptPart>();
  #any = false;

  /** Names what will be left out from now on, if that may cure the fault. */
  learn(fault: Fault, prompt: Prompt): string | undefined {
    if (fault.code === "model-auth" || fault.code === "model-quota" || fault.code === "model-rate-limit") return;
    for (const { name, wording, types } of KINDS) {
      if (!wording.test(fault.said) || (fault.retryable && !/support/i.test(fault.said))) continue;
      const suspects = prompt.messages
        .flatMap((message) => partsOf(message).filter((part) => part.type === "image" || message.role === "assistant"))
        .filter((part) => types.includes(part.type) && !this.#parts.has(part));
      for (const part of suspects) this.#parts.add(part);
      this.#any ||= suspects.length > 0;
      if (suspects.length > 0) return name;
    }
    return undefined;
  }

  without(prompt: Prompt): Prompt {
    if (!this.#any) return prompt;
    const messages = prompt.messages.map((message) =>
      rewrite(message, {
        image: (part) => (this.#parts.has(part) ? imageNote("the model's server refused it") : part),
        keep: (part) => !this.#parts.has(part),
      }),
    );
    return { ...prompt, messages };
  }
}
