// The dialogs that set up a model: a provider, its address and key, and one of the models that it lists.

import { codeOf, messageOf } from "../../core/errors.ts";
import { providerAccess } from "../../models/access.ts";
import type { ListedModel } from "../../models/catalog.ts";
import { PROVIDER_NAMES, PROVIDERS, type ProviderName } from "../../models/providers.ts";
import { perdureHome } from "../../settings/home.ts";
import { keyFile, storeLogin, validateKey } from "../../settings/keys.ts";
import { loadSettings } from "../../settings/load.ts";
import { isHttpUrl } from "../flags.ts";
import type { Screen } from "./screen.ts";
import { note, warning } from "./view/blocks.ts";
import { type Choice, field, menu, search } from "./view/dialog.ts";

export interface ModelChoice {
  model: string;
  baseUrl?: string;
}

type ChooseModel = () => Promise<ModelChoice | undefined>;

/** How many of the table's providers the first menu shows. */
const FEATURED = 6;
const DEFAULT_SERVER = "http://localhost:8080/v1";

/** The ways to get a model: those that the settings name, and each provider. */
export function modelChoices(screen: Screen, workspace: string): Choice<ChooseModel>[] {
  const { settings } = loadSettings({ workspace });
  const named = new Set([settings.model ?? [], Object.keys(settings.models ?? {})].flat());
  const providers = PROVIDER_NAMES.map((provider) => ({
    label: PROVIDERS[provider].label,
    hint: hintFor(provider),
    value: () => setUp(screen, provider),
  }));
  const others = providers.slice(FEATURED);
  const more: Choice<ChooseModel> = {
    label: "More providers",
    hint: `${others
      .slice(0, 4)
      .map(({ label }) => label)
      .join(", ")}…`,
    value: async () => (await screen.ask(search({ title: "Which provider?", escape: "back" }, others)))?.(),
  };
  return [
    ...[...named].map((model) => ({ label: model, value: async () => ({ model }) })),
    ...providers.slice(0, FEATURED),
    more,
  ];
}

function hintFor(provider: ProviderName): string {
  if (provider === "ollama") return "on this machine";
  if (provider === "compatible") return "that speaks Chat Completions";
  const { key, keyVariable, stored } = providerAccess(provider, process.env);
  if (key) return stored ? "a key is stored" : `${keyVariable} is set`;
  return PROVIDERS[provider].cloud ? "needs an API key, or your cloud sign-in" : "needs an API key";
}

export async function chooseModel(screen: Screen, workspace: string, current = "none") {
  const find = await screen.ask(menu({ title: `Which model? It is now ${current}.` }, modelChoices(screen, workspace)));
  return find?.();
}

/** The provider whose key an error message asks for, if any. */
export const providerMissingKey = (message: string) =>
  PROVIDER_NAMES.find((provider) => message.endsWith(`set ${PROVIDERS[provider].keyVariables[0]}.`));

/** Asks for the key of a model that is already chosen, without checking it. Returns whether one was given. */
export async function storePastedKey(screen: Screen, provider: ProviderName, baseUrl?: string): Promise<boolean> {
  const key = await askForKey(screen, provider);
  if (key) store(screen, provider, key, baseUrl);
  return Boolean(key);
}

async function setUp(screen: Screen, provider: ProviderName): Promise<ModelChoice | undefined> {
  const { needsKey, cloud } = PROVIDERS[provider];
  const asksAddress = provider === "compatible" || !providerAccess(provider, process.env).baseUrl;
  const baseUrl = asksAddress ? await askForAddress(screen, provider) : undefined;
  if (asksAddress && !baseUrl) return undefined;

  const { checkConnection } = await import("../../models/connection-check.ts");
  const known = providerAccess(provider, process.env, { baseUrl });
  for (let asksKey = Boolean(needsKey || cloud) && !known.key; ; asksKey = true) {
    const apiKey = asksKey ? await askForKey(screen, provider) : "";
    if (apiKey === undefined) return undefined;
    let models: ListedModel[] | undefined;
    try {
      ({ models } = await checkConnection(provider, { baseUrl, apiKey: apiKey || undefined }));
    } catch (error) {
      const wantsKey = codeOf(error) === "model-auth";
      if (!wantsKey || asksKey || known.key) screen.print(warning(messageOf(error)));
      // A key in the environment would be used in place of any that is pasted.
      if (wantsKey && (!known.key || known.stored)) continue;
      return undefined;
    }
    if (apiKey) store(screen, provider, apiKey, baseUrl);
    const name = await pickModel(screen, provider, models);
    return name ? { model: `${provider}/${name}`, baseUrl } : undefined;
  }
}

function store(screen: Screen, provider: ProviderName, key: string, baseUrl?: string): void {
  storeLogin(perdureHome(), provider, { key, baseUrl });
  const file = keyFile(perdureHome(), provider);
  screen.print(note(`The key is stored in ${file}. To remove it: perdure logout ${provider}`));
}

/** An empty answer means the cloud provider's own sign-in. */
async function askForKey(screen: Screen, provider: ProviderName): Promise<string | undefined> {
  const { label, cloud } = PROVIDERS[provider];
  const whose = provider === "compatible" ? "the server's" : `your ${label}`;
  const title = `Paste ${whose} API key${cloud ? ", or press Enter to use your cloud sign-in" : ""}`;
  const key = await screen.ask(field({ title }, { secret: true }));
  const problem = key === undefined || (cloud && !key) ? undefined : validateKey(key);
  if (!problem) return key;
  screen.print(warning(problem));
  return askForKey(screen, provider);
}

async function askForAddress(screen: Screen, provider: ProviderName): Promise<string | undefined> {
  const { cloud, baseUrl: urlIn } = PROVIDERS[provider];
  const title = cloud?.question ?? "The server's URL, ending in its version";
  const placeholder = cloud ? "" : DEFAULT_SERVER;
  const typed = await screen.ask(field({ title }, { placeholder }));
  if (typed === undefined) return undefined;
  const baseUrl = cloud?.variable && !isHttpUrl(typed) ? urlIn({ [cloud.variable]: typed }) : typed || placeholder;
  if (baseUrl && isHttpUrl(baseUrl)) return baseUrl;
  screen.print(
    warning(cloud ? "Give a name with no spaces, or a URL." : `Give an http or https URL, as in ${placeholder}`),
  );
  return askForAddress(screen, provider);
}

async function pickModel(screen: Screen, provider: ProviderName, models: ListedModel[] = []) {
  const { defaultModel } = PROVIDERS[provider];
  const choices = models
    .toSorted((one, other) => Number(other.name === defaultModel) - Number(one.name === defaultModel))
    .map(({ name, window }) => {
      const hints = [name === defaultModel && "suggested", window && `${window.toLocaleString("en")} tokens`];
      return { label: name, hint: hints.filter(Boolean).join(" · "), value: name };
    });
  if (choices.length > 0) {
    const other = { label: "Another model", hint: "type its name", value: "" };
    const picked = await screen.ask(search({ title: "Which model?", escape: "back" }, [...choices, other]));
    if (picked !== "") return picked;
  }
  const title = PROVIDERS[provider].cloud ? "The name of the model, or of your deployment" : "The model's name";
  const typed = await screen.ask(field({ title }, { placeholder: defaultModel }));
  return typed === "" ? defaultModel : typed;
}
