import type { Prompt } from "../context/prompt.ts";
import type { Workaround } from "../core/events.ts";
import { type Model, ModelError, type Reply, type RequestContext } from "../models/model.ts";
import { learnWorkaround, MAX_WORKAROUNDS, withWorkarounds, workaroundsFor } from "../models/workarounds.ts";
import { ModelRetries } from "./model-retries.ts";

/** Makes a model request outside any session, with the usual retries and workarounds. */
export async function requestWithoutSession(
  model: Model,
  prompt: Prompt,
  context: RequestContext,
  known?: Workaround[],
) {
  let workarounds = known ?? workaroundsFor(model.id);
  const workaroundFor = (error: unknown) => error instanceof ModelError && learnWorkaround(error, prompt, workarounds);
  for (let tries = 0; ; tries++) {
    const attempt = (given: RequestContext) => model.reply(withWorkarounds(prompt, workarounds), given);
    try {
      // With one model, there is none to fall back to.
      return (await new ModelRetries().ask({
        model,
        context,
        attempt,
        hasWorkaround: (error) => !!workaroundFor(error),
      })) as Reply;
    } catch (error) {
      const learned = tries < MAX_WORKAROUNDS && workaroundFor(error);
      if (!learned) throw error;
      workarounds = learned.workarounds;
    }
  }
}
