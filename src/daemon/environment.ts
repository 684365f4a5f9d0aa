import { AsyncLocalStorage } from "node:async_hooks";
import { PerdureError } from "../core/errors.ts";
import type { RequiredVariable } from "../host/adoptions.ts";
import { isBuiltIn } from "../host/models.ts";
import { PROVIDERS, parseModelId } from "../models/providers.ts";
import { perdureHome } from "../settings/home.ts";
import { storedProviders } from "../settings/keys.ts";

export type Environment = Record<string, string | undefined>;

/** Node, or the telemetry's exporter, reads these once for the whole process. */
const PROCESS_WIDE = /^(HOME|TZ|NODE_EXTRA_CA_CERTS|NODE_TLS_REJECT_UNAUTHORIZED|NODE_USE_\w+|SSL_CERT_\w+|OTEL_\w+)$/;
/** These identify the user, and hold no secret. */
const NON_SECRET =
  /^(PATH|USER|LOGNAME|SHELL|LANG|LC_\w+|XDG_\w+|DBUS_SESSION_BUS_ADDRESS|PERDURE_HOME|PERDURE_DEBUG)$/;
const FOR_STORE = /^(PG\w+|PERDURE_OBJECTS|AWS_\w+)$/;
const PROXY = /^(https?|all)_proxy$/i;

const pick = (env: Environment, ...names: RegExp[]): Environment =>
  Object.fromEntries(Object.entries(env).filter(([name]) => names.some((pattern) => pattern.test(name))));

/** The environment of a session when no client has supplied one. */
export const baseEnvironment = (env: Environment) => pick(env, PROCESS_WIDE, NON_SECRET);

/** The variables that the daemon inherits from the client that starts it. */
export const daemonEnvironment = (env: Environment, store: string): Environment => ({
  ...baseEnvironment(env),
  ...(store.includes("://") && pick(env, FOR_STORE)),
  PERDURE_HOME: perdureHome(env),
  PERDURE_STORE: store,
});

/** Whether a session with the one environment can run in a process that was started with the other. */
export const canShareProcess = (one: Environment, other: Environment) =>
  Object.keys(pick({ ...one, ...other }, PROCESS_WIDE)).every((name) => one[name] === other[name]);

/**
 * Makes `process.env` resolve to the running session's environment, and returns a function that runs code in a given
 * one. A parameter would not do, since cloud SDKs read `process.env` themselves.
 */
export function scopeEnvironment(): <T>(env: Environment, run: () => T) => T {
  const scope = new AsyncLocalStorage<Environment>();
  const own = process.env;
  const current = () => scope.getStore() ?? own;
  process.env = new Proxy(
    {},
    {
      get: (_, name) => Reflect.get(current(), name),
      set: (_, name, value) => Reflect.set(current(), name, value),
      has: (_, name) => Reflect.has(current(), name),
      deleteProperty: (_, name) => Reflect.deleteProperty(current(), name),
      ownKeys: () => Reflect.ownKeys(current()),
      getOwnPropertyDescriptor: (_, name) => Reflect.getOwnPropertyDescriptor(current(), name),
    },
  );
  return (env, run) => scope.run(env, run);
}

/** The variables that these models need. Without one, a request would lack its key, or its server or proxy. */
export function requiredVariables(models: string[], env: Environment): RequiredVariable[] {
  const needs: RequiredVariable[] = Object.keys(pick(env, PROXY)).map((variable) => ({ variable }));
  const recording = new Proxy(env, { get: (_, variable: string) => needs.push({ variable }) && env[variable] });
  // A module's own model may have any id, and only the module knows what it needs.
  const known = models.filter((id) => isBuiltIn(id) && /\/\S/.test(id));
  for (const keyOf of new Set(known.map((id) => parseModelId(id).provider))) {
    PROVIDERS[keyOf].baseUrl(recording);
    needs.push(...PROVIDERS[keyOf].keyVariables.map((variable) => ({ variable, keyOf })));
  }
  return needs.filter(({ variable }) => env[variable]);
}

export function missingVariables(needs: RequiredVariable[], env: Environment): RequiredVariable[] {
  const stored = storedProviders(perdureHome());
  return needs.filter(({ variable, keyOf }) => !env[variable] && !(keyOf && stored.includes(keyOf)));
}

/** Names every variable, since a shell that has only some of them cannot resume the session. */
export function lostEnvironment(session: string, missing: RequiredVariable[]): PerdureError {
  const names = [...new Set(missing.map(({ variable }) => variable))];
  const [was, it] = names.length > 1 ? ["were", "them"] : ["was", "it"];
  const cause = `${session} ran with ${names.join(" and ")}, which ${was} kept only in the memory of a daemon that has ended`;
  const provider = missing.find(({ keyOf }) => keyOf)?.keyOf;
  const loginHint = provider ? `\nFor a key that lasts, run: perdure login ${provider}` : "";
  return new PerdureError(
    "no-environment",
    `${cause}. In a shell that has ${it}, run: perdure resume ${session}${loginHint}`,
  );
}
