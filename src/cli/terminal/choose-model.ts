import { defaultModel } from "../../models/index.ts";
import { PROVIDERS } from "../../models/providers.ts";
import { loadSettings } from "../../settings/load.ts";
import { isHttpUrl } from "../flags.ts";
import type { Screen } from "./screen.ts";
import { note, warning } from "./view/blocks.ts";
import { field, menu } from "./view/dialog.ts";

export interface ModelChoice {
  model: string;
  baseUrl?: string;
}

const HOSTED = { anthropic: "Anthropic", openai: "OpenAI", openrouter: "OpenRouter" } as const;

type Hosted = keyof typeof HOSTED;
type Finding = () => Promise<ModelChoice | undefined>;

/** The ways to get a model: those that the settings name, and each provider. */
export function modelChoices(screen: Screen, workspace: string): { label: string; hint?: string; value: Finding }[] {
  const { settings } = loadSettings({ workspace });
  const named = new Set([settings.model ?? [], Object.keys(settings.models ?? {})].flat());
  const hosted = (Object.keys(HOSTED) as Hosted[]).map((provider) => {
    const [keyVariable = ""] = PROVIDERS[provider].keyVariables;
    const hint = process.env[keyVariable] ? `${keyVariable} is set` : "needs an API key";
    return { label: HOSTED[provider], hint, value: () => hostedModel(screen, provider) };
  });
  return [
    ...[...named].map((model) => ({ label: model, value: async () => ({ model }) })),
    ...hosted,
    { label: "Ollama", hint: "on this machine", value: () => nameModel(screen, "ollama") },
    { label: "Another server", hint: "that speaks Chat Completions", value: () => compatibleModel(screen) },
  ];
}

export async function chooseModel(screen: Screen, workspace: string, current = "none") {
  const find = await screen.ask(menu({ title: `Which model? It is now ${current}.` }, modelChoices(screen, workspace)));
  return find?.();
}

/** The provider whose key a fault asks for, if that is what it does. */
export const lackingKey = (message: string) =>
  (Object.keys(HOSTED) as Hosted[]).find((provider) => message.endsWith(`set ${PROVIDERS[provider].keyVariables[0]}.`));

/** Takes a key for as long as this process lives. Says whether one was given. */
export async function askForKey(screen: Screen, provider: Hosted): Promise<boolean> {
  const [keyVariable = ""] = PROVIDERS[provider].keyVariables;
  const key = await screen.ask(field({ title: `Paste your ${HOSTED[provider]} API key` }, { secret: true }));
  if (!key) return false;
  process.env[keyVariable] = key;
  screen.print(note(`The key is never stored. For next time, set ${keyVariable} in your shell.`));
  return true;
}

async function hostedModel(screen: Screen, provider: Hosted): Promise<ModelChoice | undefined> {
  const [keyVariable = ""] = PROVIDERS[provider].keyVariables;
  if (!process.env[keyVariable] && !(await askForKey(screen, provider))) return undefined;
  return nameModel(screen, provider, (await defaultModel({ [keyVariable]: "set" }))?.id);
}

async function compatibleModel(screen: Screen): Promise<ModelChoice | undefined> {
  const placeholder = "http://localhost:8080/v1";
  const typed = await screen.ask(field({ title: "The server's URL, ending in its version" }, { placeholder }));
  if (typed === undefined) return undefined;
  const baseUrl = typed || placeholder;
  if (!isHttpUrl(baseUrl)) {
    screen.print(warning(`Give an http or https URL, as in ${placeholder}`));
    return compatibleModel(screen);
  }
  const choice = await nameModel(screen, "compatible");
  return choice && { ...choice, baseUrl };
}

async function nameModel(screen: Screen, provider: string, usual = ""): Promise<ModelChoice | undefined> {
  const placeholder = usual.slice(provider.length + 1);
  const name = await screen.ask(field({ title: "The model's name" }, { placeholder }));
  if (name === undefined) return undefined;
  return name || placeholder ? { model: `${provider}/${name || placeholder}` } : nameModel(screen, provider);
}
