import type { Config } from "../core/events.ts";
import type { Model } from "../models/model.ts";
import type { Run } from "./run.ts";

/** Whether the log of the session or of an ancestor shows any response from the model's server. */
export async function hasAnswered(run: Run, model: Model): Promise<boolean> {
  let config: Config | undefined;
  for await (const { type, data } of run.journal.scan(0)) {
    if (type === "config.changed") config = data;
    if (type !== "model.replied" && !(type === "run.failed" && ERRORS_FROM_SERVER.includes(data.code))) continue;
    // The log has no server for a back end with no address, or in format 1.
    if (config?.server ? config.server === model.server : config?.model === model.id) return true;
  }
  return run.parent !== undefined && hasAnswered(run.parent, model);
}

const ERRORS_FROM_SERVER = ["model-unavailable", "model-rate-limit", "model-quota"];
