import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";
import type { Command } from "commander";
import { codeOf, messageOf, PerdureError } from "../../core/errors.ts";
import { providerAccess } from "../../models/access.ts";
import { checkConnection } from "../../models/connection-check.ts";
import { PROVIDERS, type ProviderName } from "../../models/providers.ts";
import { perdureHome } from "../../settings/home.ts";
import { keyFile, storeLogin, validateKey } from "../../settings/keys.ts";
import { commandLine } from "../command-line.ts";
import { EXIT, exit } from "../exit.ts";
import { httpUrl } from "../flags.ts";
import { inform, print, warn } from "../output.ts";
import { providerArgument } from "../provider-name.ts";

interface Flags {
  baseUrl?: string;
  model?: string;
  check: boolean;
}

export default (command: Command) =>
  command
    .description("Store a provider's API key")
    .addArgument(providerArgument())
    .argument("[-]", "read the key from standard input, and not from a hidden prompt")
    .option("--base-url <url>", "the server that the key is for. It is then sent to no other", httpUrl)
    .option("-m, --model <name>", "a model to try the key on, if the provider has no list of them")
    .option("--no-check", "store it without a trial request")
    .action(async (provider: ProviderName, dash: string | undefined, flags: Flags) => {
      if (dash !== undefined && dash !== "-") {
        const remedy = `Paste it at the prompt of: ${commandLine(["login", provider])}`;
        throw new PerdureError("invalid-key", `A key is not taken as an argument, which others can see. ${remedy}`);
      }
      const { label } = PROVIDERS[provider];
      const key = (process.stdin.isTTY ? await askHidden(`Paste the API key for ${provider}: `) : await piped()).trim();
      const problem = validateKey(key);
      if (problem) throw new PerdureError("invalid-key", `${problem} Nothing was stored.`);
      if (flags.check) await check(provider, key, flags);

      const home = perdureHome();
      storeLogin(home, provider, { key, baseUrl: flags.baseUrl });
      await print(
        `Stored the key for ${provider === "compatible" ? "the server" : label} in ${keyFile(home, provider)}`,
      );
      const { stored, keyVariable } = providerAccess(provider, process.env, { baseUrl: flags.baseUrl });
      if (!stored) warn(`${keyVariable} is set, and is used in its place. Unset it to use the stored key.`);
      inform(`To see its models: ${commandLine(["models", provider])}`);
      inform(`To choose one:     ${commandLine(["config", "set", "model"])} ${provider}/<name>`);
    });

async function check(provider: ProviderName, apiKey: string, { baseUrl, model }: Flags): Promise<void> {
  const name = model?.startsWith(`${provider}/`) ? model.slice(provider.length + 1) : model;
  try {
    const { checked } = await checkConnection(provider, { apiKey, baseUrl }, name);
    if (!checked) warn(`The key could not be tried. To try it: ${commandLine(["doctor"])} --model ${provider}/<name>`);
  } catch (error) {
    throw new PerdureError(
      codeOf(error),
      `${messageOf(error)} Nothing was stored. To store it anyway, add --no-check.`,
    );
  }
}

/** PowerShell pipes and saves text as UTF-16. */
async function piped(): Promise<string> {
  const bytes = await buffer(process.stdin);
  return new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? "utf-16le" : "utf-8").decode(bytes);
}

/** With no output, readline edits the line and echoes nothing. */
function askHidden(question: string): Promise<string> {
  const lines = createInterface({ input: process.stdin, terminal: true });
  process.stderr.write(question);
  return new Promise((resolve) => {
    let key = "";
    lines.once("SIGINT", () => {
      inform();
      void exit(EXIT.interrupted);
    });
    lines.once("line", (line) => {
      key = line;
      lines.close();
    });
    lines.once("close", () => {
      inform();
      resolve(key);
    });
  });
}
