import { randomBytes } from "node:crypto";
import { basename } from "node:path";

/** It contains nothing from the prompt, which a guardrail or an erasure may have to remove. */
export function newSessionName(workspace: string): string {
  const words = basename(workspace).match(/[\p{L}\p{N}]{1,12}/gu) ?? [];
  return [...words.slice(0, 2), randomBytes(4).toString("hex")].join("-").toLowerCase();
}
