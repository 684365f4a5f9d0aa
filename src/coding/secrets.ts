// Finds the secrets in the environment and the settings, which are redacted from tools' results.

import { unescape as percentDecoded } from "node:querystring";
import { orUndefined } from "../settings/paths.ts";
import type { Settings } from "../settings/settings.ts";
import { expandVariables } from "../settings/variables.ts";

const SECRET_NAME = /(^|_)(API_?KEY|(ACCESS|SECRET|PRIVATE)_KEY|TOKEN(_BEDROCK)?|SECRET|PASSWORD|PASSWD)$/i;
const SECRET_HEADER = /(auth|authorization|(api|access|secret|private|subscription)[-_]?key|token|secret)$/i;
/** A value such as `postgres` also appears in ordinary files, and redacting it would garble them. */
export const PLAIN_WORD = /^[a-z]{0,15}$/i;

export function secretsIn(environment: NodeJS.ProcessEnv): string[] {
  return Object.entries(environment).flatMap(([name, value = ""]) =>
    [...(SECRET_NAME.test(name) ? [value] : []), ...passwordsIn(value)].filter((secret) => !PLAIN_WORD.test(secret)),
  );
}

/** Passwords in URLs and connection strings, raw and decoded. A plain word is redacted only next to its user name. */
function passwordsIn(value: string): string[] {
  const inUrls = [...value.matchAll(/:\/\/([^\s:/@]*):([^\s/]+)@/g)].flatMap(([, user, password = ""]) =>
    PLAIN_WORD.test(password) && password !== user ? [`${user}:${password}`] : [password],
  );
  const named = [...value.matchAll(/(?:^|[?&;\s])(?:password|pwd)=([^&;\s]+)/gi)].map(([, password = ""]) => password);
  return [...inUrls, ...named].flatMap((password) => [password, percentDecoded(password)]);
}

/** What models and MCP servers are given. */
export function secretsInSettings({ models = {}, mcpServers = {} }: Settings, environment: NodeJS.ProcessEnv) {
  // A variable that fills a model's header counts, whatever its name.
  const headers = Object.values(models).flatMap((model) => Object.values(model.headers ?? {}));
  return [
    ...Array.from(headers.join().matchAll(/\$\{(\w+)/g), ([, name = ""]) => environment[name] ?? ""),
    ...Object.values(mcpServers).flatMap((server) => secretsOfServer(server, environment)),
  ].filter((value) => value.length >= 8 && !PLAIN_WORD.test(value));
}

/** These go by name, since a server is also given paths and the names of projects. */
function secretsOfServer(server: NonNullable<Settings["mcpServers"]>[string], environment: NodeJS.ProcessEnv) {
  const { env = {}, args = [], env_http_headers = {}, bearer_token_env_var = "" } = server;
  const fill = (value = "") => orUndefined(() => expandVariables(value, "", environment)) ?? "";
  const headers = [
    ...Object.entries({ ...server.http_headers, ...server.headers }),
    ...Object.entries(env_http_headers).map(([name, variable]) => [name, environment[variable]]),
  ];
  return [
    // The last word leaves out a scheme, such as "Bearer".
    ...headers.flatMap(([name = "", value]) => (SECRET_HEADER.test(name) ? fill(value).split(" ").slice(-1) : [])),
    ...secretsIn(Object.fromEntries(Object.entries(env).map(([name, value]) => [name, fill(value)]))),
    ...[server.url, ...args].flatMap((value) => passwordsIn(fill(value))),
    environment[bearer_token_env_var] ?? "",
    fill(server.oauth?.clientSecret),
  ];
}
