// Loads the runtime on the first `open`, since a module that only defines agents and tools does not need it.

import type { OpenOptions, Runtime } from "./runtime.ts";

export type { OpenOptions, Runtime };

/** Opens a store, creating it if need be. Nothing runs until a session is driven, or `start` is called. */
export async function open(options: OpenOptions): Promise<Runtime> {
  return (await import("./runtime.ts")).open(options);
}
