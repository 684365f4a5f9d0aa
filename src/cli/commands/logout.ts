import type { Command } from "commander";
import { PROVIDERS, type ProviderName } from "../../models/providers.ts";
import { perdureHome } from "../../settings/home.ts";
import { removeLogins, storedProviders } from "../../settings/keys.ts";
import { print, warn } from "../output.ts";
import { providerArgument } from "../provider-name.ts";

export default (command: Command) =>
  command
    .description("Remove a provider's stored key")
    .addArgument(providerArgument().argOptional())
    .option("--all", "remove every stored key")
    .action(async (named: ProviderName | undefined, { all }: { all?: boolean }) => {
      const home = perdureHome();
      const stored = storedProviders(home);
      if (!named && !all && stored.length > 1) {
        command.error(`Keys are stored for ${stored.join(", ")}. Name one of them, or pass --all.`);
      }
      if (!named && stored.length === 0) return print("No key is stored.");
      for (const provider of named ? [named] : stored) {
        await print(
          removeLogins(home, provider) ? `Removed the key for ${provider}.` : `No key is stored for ${provider}.`,
        );
      }
      const variable = named && PROVIDERS[named].keyVariables.find((name) => process.env[name]);
      if (variable) warn(`${variable} is set, so its key is still used.`);
    });
