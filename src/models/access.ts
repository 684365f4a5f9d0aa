import { perdureHome } from "../settings/home.ts";
import { storedLogin } from "../settings/keys.ts";
import { type Environment, PROVIDERS, type ProviderName } from "./providers.ts";

export interface ProviderAccess {
  baseUrl?: string;
  key?: string;
  /** Where the key came from, or else the variable that would give one. */
  keyVariable?: string;
  stored?: true;
}

/** A provider's base URL and key. For each, the caller's beats the environment's, which beats the stored one. */
export function providerAccess(
  name: ProviderName,
  env: Environment,
  given: { baseUrl?: string; apiKey?: unknown } = {},
): ProviderAccess {
  const { baseUrl: urlIn, defaultUrl, keyVariables } = PROVIDERS[name];
  const named = given.baseUrl ?? (urlIn(env) || undefined);
  const keyVariable = keyVariables.find((variable) => env[variable]?.trim());
  if (keyVariable) return { baseUrl: named ?? defaultUrl, key: env[keyVariable], keyVariable };
  const mayBeStored = given.apiKey === undefined && keyVariables.length > 0;
  const login = mayBeStored ? storedLogin(perdureHome(env), name, named) : undefined;
  if (!login) return { baseUrl: named ?? defaultUrl, keyVariable: keyVariables[0] };
  return {
    baseUrl: named ?? login.baseUrl ?? defaultUrl,
    key: login.key,
    keyVariable: `the stored key (to replace it: perdure login ${name})`,
    stored: true,
  };
}
