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
  /** As the model wrote it, so it may not name any tool. */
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
 * calls. Reasoning and opaque parts are present only if this model made them. Messages are immutable and keep their
 * identity across requests, so their serialised form can be cached.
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
  /** The projection version that the session began with, and keeps. The newest if absent. */
  projection?: number;
  /** Opaque, and stable for the session. */
  session: string;
}
