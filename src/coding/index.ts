export { codingAgent } from "./agent.ts";
export { Memory, type MemoryEdit, type MemoryOptions } from "./knowledge/memory.ts";
export type { MemoryChange, MemoryScope } from "./knowledge/memory-folder.ts";
export type { CodingOptions } from "./options.ts";
