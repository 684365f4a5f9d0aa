// Extra request headers, which may hold credentials and are never logged.

import { PerdureError } from "../core/errors.ts";
import { expandVariables } from "../settings/variables.ts";
import type { Environment, ModelId } from "./providers.ts";

/** The extra headers of a model, by lower-case name, and the values in them that no message may show. */
export function headersOf({ provider, name }: ModelId, given: Record<string, string> = {}, env: Environment) {
  const id = `${provider}/${name}`;
  const headers = provider === "anthropic" ? anthropicHeaders(env) : {};
  const secrets: string[] = [];
  for (const [header, value] of Object.entries(given)) {
    if (typeof value !== "string") throw invalid(id, `has a header "${header}" that is not text`);
    const expand = (text: string) => expandVariables(text, `models.${id}.headers.${header}`, env).trim();
    headers[header.toLowerCase()] = expand(value);
    secrets.push(...(value.match(/\$\{[^}]*\}/g) ?? []).map(expand));
  }
  for (const [header, value] of Object.entries(headers)) {
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(header))
      throw invalid(id, "has a header whose name is not letters, digits and hyphens");
    if (/[^\t -~]/.test(value))
      throw invalid(id, `has a line break or a character that is not ASCII in its header "${header}"`);
  }
  return { headers, secrets: [...Object.values(headers), ...secrets] };
}

/** The variables that Anthropic's own clients read. Custom headers are `Name: value`, one a line. */
function anthropicHeaders(env: Environment): Record<string, string> {
  const workspace = env.ANTHROPIC_WORKSPACE_ID?.trim();
  const custom = [...(env.ANTHROPIC_CUSTOM_HEADERS ?? "").matchAll(/^([^:\n]+):(.*)$/gm)];
  return {
    ...(workspace && { "anthropic-workspace-id": workspace }),
    ...Object.fromEntries(custom.map(([, name = "", value = ""]) => [name.trim().toLowerCase(), value.trim()])),
  };
}

const invalid = (id: string, cause: string) => new PerdureError("invalid-model", `The model ${id} ${cause}. Fix it.`);
