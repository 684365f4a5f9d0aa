import type { StandardSchemaV1 } from "@standard-schema/spec";
import { strict } from "../../core/options.ts";
import type { JsonSchema } from "../../tools/schema.ts";

/** A strict JSON Schema, typed so that `tool()` infers the input. Unlike Zod, it adds nothing to start-up. */
export function inputOf<Input>(
  required: (keyof Input)[],
  properties: Record<keyof Input, JsonSchema>,
): StandardSchemaV1<Input> {
  return strict({ type: "object", properties, required }) as unknown as StandardSchemaV1<Input>;
}
