import type { FilePart, ImagePart, OpaquePart, ReasoningPart, TextPart } from "../core/content.ts";

export interface ToolDefinition {
  name: string;
  description: string;
  /** JSON Schema. */
  input: Record<string, unknown>;
}

/** The choices that shape a request's body. They are logged, so that any past request can be rebuilt. */
export interface RequestOptions {
  effort?: "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max";
  maxOutputTokens?: number;
  temperature?: number;
  /** Tools that the provider runs: `"web_search"`, or a definition in the provider's own form. */
  hostedTools?: (string | Record<string, unknown>)[];
  /** The JSON Schema of the final answer. */
  output?: Record<string, unknown>;
}

/** The fixed start of every request. */
export interface Setup {
  instructions: string;
  tools: ToolDefinition[];
  options: RequestOptions;
}

export interface PromptCall {
  /** Unique in the prompt, and made of letters, digits, `_` and `-`. */
  id: string;
  /** As the model gave it, so perhaps no tool's name. */
  name: string;
  input: Record<string, unknown>;
  opaque?: OpaquePart;
}

export interface PromptResult {
  /** The id of its call. */
  id: string;
  error: boolean;
  parts: (TextPart | ImagePart | FilePart)[];
}

/**
 * Text is well formed and never blank. An assistant message has text or calls, and one `results` message follows its
 * calls. Reasoning and opaque parts are there only if this model made them. A message is never changed, and stays the
 * same object from request to request, so a wire can remember how it serialised it.
 */
export type Message =
  | { role: "user"; parts: (TextPart | ImagePart | FilePart | OpaquePart)[] }
  | { role: "assistant"; parts: (TextPart | ReasoningPart | OpaquePart)[]; calls: PromptCall[] }
  | { role: "results"; results: PromptResult[] };

/** All that a request's body is made from. */
export interface Prompt {
  /** The same object until the configuration changes. */
  setup: Setup;
  messages: readonly Message[];
  /** When tools are masked, the names of those that are not. */
  allowed?: readonly string[];
  /** It asks for the provider's own compaction, and not for a reply. */
  compact?: boolean;
  /** The version whose bytes the session began with, which it keeps. Absent, it is the newest. */
  projection?: number;
  /** Opaque, and stable for the session. */
  session: string;
}
