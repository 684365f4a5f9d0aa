import type { Prompt } from "../context/prompt.ts";
import type { Workaround } from "../core/events.ts";
import { type Model, ModelError, type Reply, type RequestContext } from "../models/model.ts";
import { learnWorkaround, MOST_WORKAROUNDS, withWorkarounds, workaroundsFor } from "../models/workarounds.ts";
import { Retries } from "./retries.ts";

/** Asks one model outside any session, with a session's retries and workarounds. */
export async function askAlone(model: Model, prompt: Prompt, context: RequestContext, known?: Workaround[]) {
  let workarounds = known ?? workaroundsFor(model.id);
  const cure = (error: unknown) => error instanceof ModelError && learnWorkaround(error, prompt, workarounds);
  for (let tries = 0; ; tries++) {
    const attempt = (given: RequestContext) => model.reply(withWorkarounds(prompt, workarounds), given);
    try {
      // With one model, there is none to fall back to.
      return (await new Retries().ask({ model, context, attempt, isCurable: (error) => !!cure(error) })) as Reply;
    } catch (error) {
      const learnt = tries < MOST_WORKAROUNDS && cure(error);
      if (!learnt) throw error;
      workarounds = learnt.workarounds;
    }
  }
}
