// Every setting. A repository's value needs trust unless it is marked `safe`, `lowerable` or `tightenable`.

import { getNodeValue } from "jsonc-parser";
import { DEFAULT_LIMITS } from "../core/limits.ts";
import { ASK_LEVELS } from "../policy/permission.ts";
import { atomic, list, object, oneOf, record, refined, type Schema, safe, type ValueOf, variant } from "./schema.ts";
import {
  amount,
  anyText,
  count,
  duration,
  flag,
  host,
  path,
  pathOrVariable,
  rule,
  size,
  storeAddress,
  stringLike,
  text,
  url,
  urlOrVariable,
} from "./values.ts";

/** A limit, which a repository may lower. */
const lowerable = (shape: Schema<number>, byDefault = Number.POSITIVE_INFINITY) =>
  safe(shape, (repository, user = byDefault) => repository <= user);

/** Choices from loosest to strictest, of which a repository may take a stricter one. */
const tightenable = <const T extends string>(choices: readonly T[], byDefault: NoInfer<T>) =>
  safe(oneOf(choices), (repository, user = byDefault) => choices.indexOf(repository) >= choices.indexOf(user));

export const EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
const effort = safe(oneOf(EFFORTS));

const hostedTool: Schema<string | Record<string, unknown>> = {
  schema: { type: ["string", "object"] },
  read: (node, location) => (node.type === "object" ? getNodeValue(node) : text.read(node, location)),
};

const price = object(
  { input: amount, cachedInput: amount, cacheWrite: amount, output: amount },
  { required: ["input", "output"] },
);
const credential = object({ host, header: text, value: text }, { required: ["host", "header", "value"] });
const callHooks = list(object({ command: text, tool: text, timeout: duration }, { required: ["command"] }));
const turnHooks = list(object({ command: text, timeout: duration }, { required: ["command"] }));

const tier = variant({
  bubblewrap: object({}),
  seatbelt: object({}),
  gvisor: object({}),
  container: object({ image: text, engine: text, runtime: text }, { required: ["image"] }),
  ssh: object({ host: text, arguments: list(anyText) }, { required: ["host"] }),
});

/** Other agents have both spellings. */
export const isDisabled = (server: { disabled?: boolean; enabled?: boolean }) =>
  server.disabled || server.enabled === false;

const mcpServers = (foreign: boolean) => {
  const fields = {
    type: oneOf(["stdio", "http", "streamable-http", "sse"]),
    command: text,
    args: list(stringLike),
    env: record(stringLike),
    cwd: pathOrVariable,
    url: urlOrVariable,
    headers: record(anyText),
    oauth: object(
      {
        grant: oneOf(["authorization_code", "client_credentials"]),
        clientId: text,
        clientSecret: text,
        privateKey: text,
        algorithm: text,
        clientMetadataUrl: url,
        scope: text,
        callbackPort: count,
      },
      { foreign },
    ),
    trusted: flag,
    disabled: flag,
    enabled: flag,
    timeout: duration,
    // Codex's names.
    env_vars: list(text),
    http_headers: record(anyText),
    env_http_headers: record(text),
    bearer_token_env_var: text,
    enabled_tools: list(text),
    disabled_tools: list(text),
    startup_timeout_sec: amount,
    tool_timeout_sec: amount,
  };
  const server = refined(object(fields, { foreign }), (server) =>
    !server.command === !server.url && !isDisabled(server) ? 'needs either "command" or "url"' : undefined,
  );
  return record(atomic(server));
};

export const MODEL_SETTINGS = {
  baseUrl: url,
  contextWindow: safe(count),
  effort,
  headers: record(anyText),
  idleTimeout: safe(duration),
  maxOutputTokens: safe(count),
  nativeCompaction: flag,
  price: atomic(price),
  retryFor: safe(duration),
};

export const SETTINGS = object({
  $schema: safe(text),
  model: text,
  fallback: atomic(list(text)),
  effort,
  hostedTools: atomic(list(hostedTool)),
  models: record(object(MODEL_SETTINGS)),
  limits: object({
    steps: lowerable(count, DEFAULT_LIMITS.steps),
    tokens: lowerable(count),
    cost: lowerable(amount),
    time: lowerable(duration),
    failures: lowerable(count, DEFAULT_LIMITS.failures),
    repeats: lowerable(count, DEFAULT_LIMITS.repeats),
    depth: lowerable(amount, DEFAULT_LIMITS.depth),
    children: lowerable(amount, DEFAULT_LIMITS.children),
  }),
  permissions: object({ allow: list(rule), ask: safe(list(rule)), deny: safe(list(rule)) }),
  ask: tightenable(ASK_LEVELS, "needed"),
  sandbox: object({
    mode: tightenable(["off", "workspace-write", "read-only"], "workspace-write"),
    tier,
    addDirs: list(path),
    network: object({ allow: list(host) }),
    credentials: list(credential),
    limits: object({
      memory: lowerable(size),
      processes: lowerable(count),
      cpu: lowerable(duration),
      disk: lowerable(size),
    }),
    env: record(anyText),
  }),
  hooks: object({
    input: turnHooks,
    beforeCall: callHooks,
    afterCall: callHooks,
    output: turnHooks,
    sessionStart: turnHooks,
    turnEnd: turnHooks,
    waiting: turnHooks,
  }),
  mcpServers: mcpServers(false),
  codeMode: flag,
  scheduleTool: flag,
  shareWithTenants: flag,
  store: storeAddress,
  retention: refined(duration, (age) => (age < 60_000 ? 'is under a minute. Give it a unit, as in "90d"' : undefined)),
});

/** The `.mcp.json` that other agents read too. */
export const MCP_FILE = object({ mcpServers: mcpServers(true) }, { foreign: true });

/** What `config.json` holds. Durations are milliseconds, sizes are bytes, and paths are absolute. */
export type Settings = ValueOf<typeof SETTINGS>;
