// Finds the secrets in the environment and the settings, which are redacted from tools' results.

import { unescape as percentDecoded } from "node:querystring";
import { orUndefined } from "../settings/paths.ts";
import type { Settings } from "../settings/settings.ts";
import { expandVariables } from "../settings/variables.ts";

const SECRET_NAME = /(^|_)(API_?KEY|(ACCESS|SECRET|PRIVATE)_KEY|TOKEN(_BEDROCK)?|SECRET|PASSWORD|PASSWD)$/i;
const SECRET_HEADER = /(authorization|key|token|secret)$/i;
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

/** What models and MCP servers are given. A variable that fills a header counts, whatever its name. */
export function secretsInSettings(
  { models = {}, mcpServers = {} }: Settings,
  environment: NodeJS.ProcessEnv,
): string[] {
  const fill = (value = "") => orUndefined(() => expandVariables(value, "", environment)) ?? "";
  const servers = Object.values(mcpServers);
  const headers = [
    ...Object.values(models).map((model) => model.headers),
    ...servers.flatMap((server) => [server.headers, server.http_headers]),
  ].flatMap((group) => Object.entries(group ?? {}));
  const variables = [
    ...headers.flatMap(([, value]) => Array.from(value.matchAll(/\$\{(\w+)/g), ([, name = ""]) => name)),
    ...servers.flatMap((server) =>
      [server.bearer_token_env_var ?? [], Object.values(server.env_http_headers ?? {})].flat(),
    ),
  ];
  return [
    ...variables.map((name) => environment[name] ?? ""),
    // The last word leaves out a scheme, such as "Bearer".
    ...headers.flatMap(([name, value]) => (SECRET_HEADER.test(name) ? fill(value).split(" ").slice(-1) : [])),
    ...servers.flatMap(({ env = {}, args = [], url, oauth }) => [
      ...secretsIn(Object.fromEntries(Object.entries(env).map(([name, value]) => [name, fill(value)]))),
      ...[url, ...args].map((value) => fill(value)).flatMap(passwordsIn),
      fill(oauth?.clientSecret),
    ]),
  ].filter((value) => value.length >= 8 && !PLAIN_WORD.test(value));
}
