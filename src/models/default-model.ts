import { type Environment, ollamaUrl, PROVIDERS } from "./providers.ts";

const DEFAULTS = [
  ["anthropic", "claude-sonnet-5-5"],
  ["openai", "gpt-5.6-terra"],
  ["openrouter", "anthropic/claude-sonnet-5.5"],
] as const;

export async function chooseModel(env: Environment): Promise<{ id: string; reason: string } | undefined> {
  for (const [provider, name] of DEFAULTS) {
    const { keyVariable } = PROVIDERS[provider];
    if (env[keyVariable]?.trim()) return { id: `${provider}/${name}`, reason: `${keyVariable} is set` };
  }
  const url = ollamaUrl(env);
  if (!URL.canParse(url)) return undefined;
  const name = await (await import("./ollama.ts")).modelWithTools(new URL(url));
  return name ? { id: `ollama/${name}`, reason: `Ollama is running at ${new URL(url).host}` } : undefined;
}
