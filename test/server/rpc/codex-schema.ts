// With CODEX_SCHEMA naming the output of `codex app-server generate-json-schema`, every message is checked against it.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Validator } from "@cfworker/json-schema";

const folder = process.env.CODEX_SCHEMA;
const RESPONSES: Record<string, string> = { initialize: "v1/Initialize", "account/read": "v2/GetAccount" };
const validators = new Map<string, Validator>();

/** How a message from the server departs from the schema. `asked` is the method that a response answers. */
export function schemaFaults(message: Record<string, unknown>, asked?: string): string[] {
  if (!folder) return [];
  if (message.error) return message.id === null ? [] : faultsOf(folder, "JSONRPCError", message);
  if (message.method) return faultsOf(folder, "id" in message ? "ServerRequest" : "ServerNotification", message);
  if (!asked) return [];
  const name = RESPONSES[asked] ?? `v2/${asked.replace(/(?:^|\/)(\w)/g, (_, letter) => letter.toUpperCase())}`;
  return faultsOf(folder, `${name}Response`, message.result);
}

function faultsOf(folder: string, name: string, value: unknown): string[] {
  const validator =
    validators.get(name) ?? new Validator(JSON.parse(readFileSync(join(folder, `${name}.json`), "utf8")), "7");
  validators.set(name, validator);
  return validator.validate(value).valid ? [] : [`${name}: ${JSON.stringify(value)}`];
}
