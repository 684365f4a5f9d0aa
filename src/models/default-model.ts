import { providerAccess } from "./access.ts";
import { type Environment, ollamaUrl, PROVIDER_NAMES, PROVIDERS } from "./providers.ts";

/** The default model of the first provider that has one and a key, or else a model in a local Ollama. */
export async function chooseModel(env: Environment): Promise<{ id: string; reason: string } | undefined> {
  const beforeOllama = PROVIDER_NAMES.indexOf("ollama");
  const withKey = (providers: typeof PROVIDER_NAMES) => {
    for (const provider of providers) {
      const { defaultModel, label } = PROVIDERS[provider];
      const { key, keyVariable, stored } = defaultModel ? providerAccess(provider, env) : {};
      const reason = stored ? `a key for ${label} is stored` : `${keyVariable} is set`;
      if (key) return { id: `${provider}/${defaultModel}`, reason };
    }
  };
  return (
    withKey(PROVIDER_NAMES.slice(0, beforeOllama)) ??
    (await inOllama(ollamaUrl(env))) ??
    withKey(PROVIDER_NAMES.slice(beforeOllama))
  );
}

async function inOllama(url: string) {
  if (!URL.canParse(url)) return undefined;
  const name = await (await import("./ollama.ts")).modelWithTools(new URL(url));
  return name ? { id: `ollama/${name}`, reason: `Ollama is running at ${new URL(url).host}` } : undefined;
}
