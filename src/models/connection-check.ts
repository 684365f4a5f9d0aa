import { text } from "../core/content.ts";
import { codeOf } from "../core/errors.ts";
import { type ListedModel, listModels } from "./catalog.ts";
import { endpointOf, type ModelOptions } from "./endpoint.ts";
import { model } from "./index.ts";
import { ModelError } from "./model.ts";
import { PROVIDERS, type ProviderName } from "./providers.ts";

const TRIAL_TIMEOUT = 30_000;

/** The endpoint of a provider, before any model is chosen. */
export const providerEndpoint = (provider: ProviderName, options: ModelOptions) => ({
  ...endpointOf(`${provider}/*`, options),
  id: provider,
});

/**
 * Throws if the server is unreachable or rejects the key. Listing models is free, so a trial request is only made if
 * the list does not verify the key. `checked` is false if neither did.
 */
export async function checkConnection(
  provider: ProviderName,
  options: ModelOptions,
  name = PROVIDERS[provider].defaultModel,
): Promise<{ models?: ListedModel[]; checked: boolean }> {
  if (PROVIDERS[provider].list === "none" && !name) return { checked: false };
  const models = await listModels(providerEndpoint(provider, options)).catch((error) => {
    // A key may be allowed to use models, but not to list them.
    if (codeOf(error) === "model-unreachable" || (codeOf(error) === "model-auth" && !name))
      throw withKeyRemedy(error, options);
    return undefined;
  });
  if (models && PROVIDERS[provider].list !== "public") return { models, checked: true };
  if (!name) return { models, checked: false };

  const setup = { instructions: "", tools: [], options: { maxOutputTokens: 16 } };
  const prompt = { setup, messages: [{ role: "user" as const, parts: [text("Say OK.")] }], session: "login" };
  const context = { purpose: "login", step: 0, signal: AbortSignal.timeout(TRIAL_TIMEOUT), onDelta() {} };
  const trial = model(`${provider}/${name}`, { ...options, retries: 0 });
  try {
    await trial.reply(prompt, context);
    return { models, checked: true };
  } catch (error) {
    if (["model-auth", "model-unreachable", "invalid-model"].includes(codeOf(error)))
      throw withKeyRemedy(error, options);
    return { models, checked: false };
  }
}

/** The usual remedy names a variable, which is not where a pasted key came from. */
function withKeyRemedy(error: unknown, { apiKey }: ModelOptions): unknown {
  if (!apiKey || !(error instanceof ModelError) || error.code !== "model-auth") return error;
  return new ModelError(error.code, `${error.summary} Check that you copied the whole key.`);
}
