// A module that only defines agents and tools needs no runtime, so that loads when a store is first opened.

import type { OpenOptions, Runtime } from "./runtime.ts";

export type { OpenOptions, Runtime };

/** Opens a store, creating it if need be. Nothing runs until a session is driven, or `start` is called. */
export async function open(options: OpenOptions): Promise<Runtime> {
  return (await import("./runtime.ts")).open(options);
}
