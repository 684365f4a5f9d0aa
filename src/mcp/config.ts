import type { Duration } from "../core/duration.ts";
import { PerdureError } from "../core/errors.ts";
import type { OptionNames } from "../core/options.ts";
import { expandVariables } from "../settings/variables.ts";

/** How to reach a server: by `command` or by `url`. `${NAME}` in a value is filled in from the environment. */
export interface McpServerConfig {
  /** Only needed for `"sse"`, the transport that came before streamable HTTP. */
  type?: "stdio" | "http" | "streamable-http" | "sse";
  command?: string;
  args?: readonly string[];
  env?: Record<string, string>;
  cwd?: string;
  url?: string;
  headers?: Record<string, string>;
  oauth?: OAuthConfig;
  /** Trusts the server's hints about which tools are read-only or idempotent. */
  trusted?: boolean;
  /** A server that is turned off, in either way, is left out. */
  disabled?: boolean;
  enabled?: boolean;
  /** How long a call may go with no sign of progress. Five minutes by default. */
  timeout?: Duration;
  /** The only tools that the model is given, and those that it is not. These and the rest are Codex's names. */
  enabled_tools?: readonly string[];
  disabled_tools?: readonly string[];
  /** Variables that the program inherits. */
  env_vars?: readonly string[];
  http_headers?: Record<string, string>;
  /** Headers, each with the variable that holds its value. One whose variable is not set is left out. */
  env_http_headers?: Record<string, string>;
  bearer_token_env_var?: string;
  startup_timeout_sec?: number;
  tool_timeout_sec?: number;
}

export const SERVER_OPTIONS: OptionNames<McpServerConfig> = {
  type: true,
  command: true,
  args: true,
  env: true,
  cwd: true,
  url: true,
  headers: true,
  oauth: true,
  trusted: true,
  disabled: true,
  enabled: true,
  timeout: true,
  enabled_tools: true,
  disabled_tools: true,
  env_vars: true,
  http_headers: true,
  env_http_headers: true,
  bearer_token_env_var: true,
  startup_timeout_sec: true,
  tool_timeout_sec: true,
};

/** Needed only where the authorization server does not register clients by itself. */
export interface OAuthConfig {
  /** `"client_credentials"` logs in as the client itself, with no browser. */
  grant?: "authorization_code" | "client_credentials";
  clientId?: string;
  clientSecret?: string;
  /** For `"client_credentials"`, in place of a secret: a PKCS #8 key in PEM, and its algorithm, ES256 by default. */
  privateKey?: string;
  algorithm?: string;
  /** Where a document describes the client. It serves as the client's id. */
  clientMetadataUrl?: string;
  scope?: string;
  callbackPort?: number;
}

/** A server's name and settings, with Perdure's home folder. */
export interface ServerSpec {
  name: string;
  config: McpServerConfig;
  /** Where tokens and lists of tools are kept. */
  home: string;
}

/** The settings with their variables filled in. They may now hold secrets, so they are never stored or shown. */
export function expandConfig({ name, config }: ServerSpec): McpServerConfig {
  if (!config.command === !config.url) {
    throw new PerdureError("invalid-settings", `The MCP server "${name}" needs either "command" or "url".`);
  }
  const fill = (_: string, value: unknown) =>
    typeof value === "string" ? expandVariables(value, `mcpServers.${name}`) : value;
  const filled: McpServerConfig = JSON.parse(JSON.stringify(config), fill);
  if (filled.url !== undefined && !(/^https?:\/\//i.test(filled.url) && URL.canParse(filled.url))) {
    const problem = `The url of the MCP server "${name}" is not an http or https URL once its variables are filled in`;
    throw new PerdureError("invalid-settings", `${problem}. Check them.`);
  }
  const { env_vars = [], env_http_headers = {}, bearer_token_env_var: token } = config;
  const ifSet = (pairs: string[][]) =>
    Object.fromEntries(
      pairs.map(([key, variable]) => [key, fill("", `\${${variable}:-}`)]).filter(([, value]) => value),
    );
  const headers = {
    ...filled.http_headers,
    ...ifSet(Object.entries(env_http_headers)),
    ...(token && { Authorization: fill("", `Bearer \${${token}}`) }),
    ...filled.headers,
  };
  return { ...filled, headers, env: { ...ifSet(env_vars.map((variable) => [variable, variable])), ...filled.env } };
}
