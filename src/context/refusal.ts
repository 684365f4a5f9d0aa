import { type Draft, draft } from "../core/events.ts";
import { fixedSize, type Load } from "./load.ts";

/** Each refusal takes about half off the next prompt, so this many reach any window from any other. */
const MAX_OVERFLOWS = 8;
const MAX_GUESSES = 2;
/** With fewer bytes of conversation than this, length is not a likely cause of a refusal that does not name it. */
const SUSPECT_SIZE = 8000;
const HINTS = /token|context|window|length|too (long|large|big|many)|exceed|\bfit/i;
/** A refusal about money or a chat template would meet a shorter prompt too. */
const OTHER_CAUSES =
  /spend|billing|budget|credit|balance|quota|usage limit|payment|subscription|jinja|template|alternate/i;

interface Refusal {
  code: string;
  message: string;
  window?: number;
}

/**
 * What a refusal of a prompt of `size` bytes teaches of the window, if it is about length. No list has every server's
 * wording, so a plain refusal counts too, when the prompt has outgrown the last that the server took.
 */
export function overflowOf({ code, message, window }: Refusal, size: number, load: Load): Draft | undefined {
  const { overflows, counted } = load.context;
  const known = code === "context-overflow" && overflows < MAX_OVERFLOWS;
  const grew = counted ? size > counted.size : HINTS.test(message);
  const guessed =
    code === "model-refused" &&
    !OTHER_CAUSES.test(message) &&
    overflows < MAX_GUESSES &&
    grew &&
    size - fixedSize(load) > SUSPECT_SIZE;
  return known || guessed ? draft("model.overflowed", { size, window }) : undefined;
}
