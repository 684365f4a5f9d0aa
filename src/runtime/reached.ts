import type { Config } from "../core/events.ts";
import type { Model } from "../models/model.ts";
import type { Run } from "./run.ts";

/** Whether the log of the session, or of one above it, shows an answer from the model's server. */
export async function hasAnswered(run: Run, model: Model): Promise<boolean> {
  let config: Config | undefined;
  for (const { type, data } of await run.journal.after(0)) {
    if (type === "config.changed") config = data;
    if (type !== "model.replied" && !(type === "run.failed" && ANSWERS.includes(data.code))) continue;
    // A log may not name the server: that of a back end with no address, or one of format 1.
    if (config?.server ? config.server === model.server : config?.model === model.id) return true;
  }
  return run.parent !== undefined && hasAnswered(run.parent, model);
}

const ANSWERS = ["model-unavailable", "model-rate-limit", "model-quota"];
