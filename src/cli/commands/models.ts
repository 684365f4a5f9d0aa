import { Argument, type Command } from "commander";
import { messageOf, PerdureError } from "../../core/errors.ts";
import { HOW_TO_CONNECT } from "../../host/models.ts";
import { providerAccess } from "../../models/access.ts";
import { listModels } from "../../models/catalog.ts";
import { providerEndpoint } from "../../models/connection-check.ts";
import { listedWindow } from "../../models/prices.ts";
import { PROVIDER_NAMES, type ProviderName } from "../../models/providers.ts";
import { loadSettings } from "../../settings/load.ts";
import type { Settings } from "../../settings/settings.ts";
import { commandLine } from "../command-line.ts";
import { EXIT } from "../exit.ts";
import { httpUrl } from "../flags.ts";
import { inform, print, printJson, table, warn } from "../output.ts";

export default (command: Command) =>
  command
    .description("List the models available with your API keys")
    .addArgument(new Argument("[provider]", "only this one's").choices(PROVIDER_NAMES))
    .option("--base-url <url>", "its server", httpUrl)
    .option("--json", "print JSON")
    .action(async (named: ProviderName | undefined, { baseUrl, json }: { baseUrl?: string; json?: boolean }) => {
      const { settings } = loadSettings();
      const only = named ?? (baseUrl ? "compatible" : undefined);
      const providers = only ? [only] : PROVIDER_NAMES.filter((provider) => isSetUp(provider, settings));
      const lists = providers.map((provider) =>
        modelsOf(provider, baseUrl ?? urlIn(settings, provider), settings).catch((error) => {
          if (only) throw error;
          // Most people have no Ollama.
          if (provider === "ollama") return [];
          warn(messageOf(error));
          process.exitCode = EXIT.failed;
          return [];
        }),
      );
      const models = (await Promise.all(lists)).flat();
      if (json) return printJson(models);
      // A provider that failed is set up already.
      const advice = only || process.exitCode ? "" : HOW_TO_CONNECT;
      if (models.length === 0) return inform(`No model was found. ${advice}`.trim());
      const rows = models.map(({ id, contextWindow }) => [
        id,
        contextWindow?.toLocaleString("en") ?? "unknown",
        id === settings.model ? "your model" : "",
      ]);
      await print(table([["MODEL", "WINDOW", ""], ...rows]));
      inform(`\nTo choose one: ${commandLine(["config", "set", "model"])} <model>`);
    });

const urlIn = ({ model = "", models = {} }: Settings, provider: ProviderName) =>
  model.startsWith(`${provider}/`) ? models[model]?.baseUrl : undefined;

function isSetUp(provider: ProviderName, settings: Settings): boolean {
  const { key, baseUrl } = providerAccess(provider, process.env, { baseUrl: urlIn(settings, provider) });
  return Boolean(provider === "compatible" || provider === "ollama" ? baseUrl : key);
}

async function modelsOf(provider: ProviderName, baseUrl: string | undefined, settings: Settings) {
  const endpoint = providerEndpoint(provider, { baseUrl });
  const listed = await listModels(endpoint);
  if (!listed) {
    const remedy = `Take a name from the provider's own pages, and give it as ${provider}/<name>.`;
    throw new PerdureError("no-model", `The server of ${provider} gives no list of its models. ${remedy}`);
  }
  const described = listed.map(async ({ name, window }) => {
    const id = `${provider}/${name}`;
    const given = settings.models?.[id]?.contextWindow;
    return { id, contextWindow: given ?? window ?? (await listedWindow({ ...endpoint, name })) };
  });
  return Promise.all(described);
}
