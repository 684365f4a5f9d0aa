import { type Draft, draft } from "../core/events.ts";
import { fixedSize, type PromptState } from "./prompt-state.ts";

/** Each overflow roughly halves the next prompt, so this many reach any window from any other. */
const MAX_OVERFLOWS = 8;
const MAX_GUESSES = 2;
/** With fewer bytes of conversation than this, an unexplained error is unlikely to be about length. */
const SUSPECT_SIZE = 8000;
const HINTS = /token|context|window|length|too (long|large|big|many)|exceed|\bfit/i;
/** An error about billing or a chat template would happen with a shorter prompt too. */
const OTHER_CAUSES =
  /spend|billing|budget|credit|balance|quota|usage limit|payment|subscription|jinja|template|alternate/i;

interface ModelFailure {
  code: string;
  message: string;
  window?: number;
}

/**
 * The `model.overflowed` event, if the error means that a prompt of `size` bytes was too long. No list covers every
 * server's wording, so a generic rejection counts too when the prompt is larger than the last accepted one.
 */
export function overflowEvent(
  { code, message, window }: ModelFailure,
  size: number,
  state: PromptState,
): Draft | undefined {
  const { overflows, counted } = state.context;
  const known = code === "context-overflow" && overflows < MAX_OVERFLOWS;
  const grew = counted ? size > counted.size : HINTS.test(message);
  const guessed =
    code === "model-refused" &&
    !OTHER_CAUSES.test(message) &&
    overflows < MAX_GUESSES &&
    grew &&
    size - fixedSize(state) > SUSPECT_SIZE;
  return known || guessed ? draft("model.overflowed", { size, window }) : undefined;
}
