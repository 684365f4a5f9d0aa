import { PerdureError } from "../core/errors.ts";
import { defaultModel, type Model, model } from "../models/index.ts";
import { isProvider } from "../models/providers.ts";
import { loadSettings } from "../settings/load.ts";
import type { Settings } from "../settings/settings.ts";
import type { Agent } from "../tools/agent.ts";
import type { Launch } from "./launch.ts";

export const HOW_TO_CONNECT = `To connect a model, do one of these:
  run perdure with no arguments, to pick a provider and a model
  store a key with: perdure login <provider>
  set ANTHROPIC_API_KEY, OPENAI_API_KEY, OPENROUTER_API_KEY or GEMINI_API_KEY
  start Ollama, with a model that can call tools
  pass --model compatible/<name> --base-url http://localhost:8080/v1, for any server that speaks Chat Completions
  name your model with: perdure config set model <provider>/<name>`;

export const providerOf = (id: string) => id.split("/")[0] ?? "";

/** Whether Perdure makes this model's requests. A module's own model may have any id. */
export const isBuiltIn = (id: string) => isProvider(providerOf(id));

const idOf = (choice: Model | string) => (typeof choice === "string" ? choice : choice.id);

/** The model that the settings name, or else one that the environment offers, with the reason for that. */
export async function configuredModel(settings: Settings): Promise<{ id: string; reason?: string } | undefined> {
  return settings.model ? { id: settings.model } : defaultModel();
}

/** Flags beat a user's own agent, and that beats the settings. `reason` says why a model that nobody named was picked. */
export async function chooseModels(launch: Launch, own: Agent | undefined, settings: Settings) {
  const named = launch.model ?? own?.model ?? launch.importedModel;
  const configured = named ? undefined : await configuredModel(settings);
  const choice = named ?? configured?.id;
  if (!choice) throw new PerdureError("no-model", `No model is set up. ${HOW_TO_CONNECT}`);
  if (launch.baseUrl && configured?.reason) {
    const remedy = "Name it too, as in: --model compatible/<name>";
    throw new PerdureError("no-model", `--base-url says where the server is, but not which model to ask. ${remedy}`);
  }
  const id = idOf(choice);

  const make = (one: Model | string, baseUrl?: string): Model => {
    if (typeof one !== "string" && !baseUrl) return one;
    const options = settings.models?.[idOf(one)];
    return model(idOf(one), { ...options, baseUrl: baseUrl ?? options?.baseUrl });
  };
  // Another model of the same provider is looked for on the same server, unless it has one of its own.
  const sharesServer = (one: Model | string) =>
    typeof one === "string" && providerOf(one) === providerOf(id) && !settings.models?.[one]?.baseUrl;
  const modelFor = (one: Model | string) => make(one, one === id || sharesServer(one) ? launch.baseUrl : undefined);
  const fallback = (launch.fallback ?? own?.fallback ?? settings.fallback ?? []).filter((one) => idOf(one) !== id);
  return {
    model: make(choice, launch.baseUrl),
    fallback: fallback.map(modelFor),
    modelFor,
    effort: launch.effort ?? own?.effort ?? settings.models?.[id]?.effort ?? settings.effort,
    reason: configured?.reason,
  };
}

/** The model that these flags and their workspace's settings choose, with no agent to consult. */
export async function modelOf(launch: Launch): Promise<Model> {
  return (await chooseModels(launch, undefined, loadSettings({ workspace: launch.cwd }).settings)).model;
}
