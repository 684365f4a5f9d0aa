import { hash } from "node:crypto";
import { json, type Part, text } from "../core/content.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import { Content } from "./context.ts";

export const fingerprint = (text: string) => hash("sha256", text, "base64url").slice(0, 11);

/** A value as the log stores it. It goes through JSON now, so that it is the same before and after a restart. */
export function partsOf(value: unknown): Part[] {
  if (value === undefined) return [];
  if (typeof value === "string") return [text(value)];
  try {
    const plain = JSON.parse(JSON.stringify(value instanceof Content ? value.parts : [json(value)], digitsForBigInt));
    return plain as Part[];
  } catch (error) {
    throw new PerdureError("invalid-value", `The value cannot be stored as JSON: ${messageOf(error).split("\n")[0]}`);
  }
}

const digitsForBigInt = (_: string, value: unknown) => (typeof value === "bigint" ? `${value}` : value);
