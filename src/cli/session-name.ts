import { randomBytes } from "node:crypto";
import { basename } from "node:path";

/** Holds nothing of the prompt, which a guardrail or an erasure may have to take back. */
export function freshName(workspace: string): string {
  const words = basename(workspace).match(/[\p{L}\p{N}]{1,12}/gu) ?? [];
  return [...words.slice(0, 2), randomBytes(4).toString("hex")].join("-").toLowerCase();
}
