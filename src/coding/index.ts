export { Snapshots } from "../workspace/snapshots.ts";
export { codingAgent } from "./agent.ts";
export { type DreamInput, type DreamReport, dream } from "./dream/dream.ts";
export { type Forecast, forecast } from "./forecast.ts";
export {
  type DiffOptions,
  diff,
  previewUndo,
  restore,
  savedVersions,
  turns,
  type UndoOptions,
  undo,
} from "./history/index.ts";
export type { UndoReport } from "./history/undo.ts";
export { Memory, type MemoryEdit, type MemoryOptions } from "./knowledge/memory.ts";
export type { MemoryChange, MemoryScope } from "./knowledge/memory-folder.ts";
export type { CodingOptions } from "./options.ts";
