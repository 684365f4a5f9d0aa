import { PerdureError } from "../core/errors.ts";
import type { Wire } from "./wires/wire.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

export interface Provider {
  /** Its name, for people. */
  label: string;
  wire(): Promise<Wire>;
  /** Where it is, unless the caller, the environment or a stored key says otherwise. */
  defaultUrl?: string;
  /** The address that the environment gives. */
  baseUrl(env: Environment): string | undefined;
  /** The first that is set holds the key. Messages name the first of all. */
  keyVariables: readonly string[];
  needsKey?: true;
  /** Its list of models proves no key, or it has no list of the names that it takes. */
  list?: "public" | "none";
  /** For a cloud: the variable that its address is made from. With no key, the cloud's own sign-in is used. */
  cloud?: { variable?: string; question?: string };
  /** The model to use when nobody names one. */
  defaultModel?: string;
}

const chat = async () => (await import("./wires/chat.ts")).chat;

/** A host that speaks Chat Completions. Its variables are `<prefix>_API_KEY` and `<prefix>_BASE_URL`. */
const preset = (label: string, prefix: string, defaultUrl: string): Provider => ({
  label,
  wire: chat,
  defaultUrl,
  baseUrl: (env) => env[`${prefix}_BASE_URL`],
  keyVariables: [`${prefix}_API_KEY`],
  needsKey: true,
});

const TABLE = {
  anthropic: {
    ...preset("Anthropic", "ANTHROPIC", "https://api.anthropic.com/v1"),
    wire: async () => (await import("./wires/messages.ts")).messages,
    // By Anthropic's convention this variable leaves out the version.
    baseUrl: (env) => (env.ANTHROPIC_BASE_URL || undefined)?.replace(/(\/v1)?\/*$/, "/v1"),
    defaultModel: "claude-sonnet-5-5",
  },
  openai: {
    ...preset("OpenAI", "OPENAI", "https://api.openai.com/v1"),
    wire: async () => (await import("./wires/responses.ts")).responses,
    defaultModel: "gpt-5.6-terra",
  },
  openrouter: {
    ...preset("OpenRouter", "OPENROUTER", "https://openrouter.ai/api/v1"),
    list: "public",
    defaultModel: "anthropic/claude-sonnet-5.5",
  },
  ollama: { label: "Ollama", wire: chat, baseUrl: ollamaUrl, keyVariables: [] },
  compatible: {
    label: "Another server",
    wire: chat,
    baseUrl: (env) => env.PERDURE_BASE_URL,
    keyVariables: ["PERDURE_API_KEY"],
  },
  cerebras: preset("Cerebras", "CEREBRAS", "https://api.cerebras.ai/v1"),
  deepseek: preset("DeepSeek", "DEEPSEEK", "https://api.deepseek.com/v1"),
  fireworks: preset("Fireworks", "FIREWORKS", "https://api.fireworks.ai/inference/v1"),
  groq: preset("Groq", "GROQ", "https://api.groq.com/openai/v1"),
  mistral: preset("Mistral", "MISTRAL", "https://api.mistral.ai/v1"),
  moonshot: preset("Moonshot", "MOONSHOT", "https://api.moonshot.ai/v1"),
  together: preset("Together", "TOGETHER", "https://api.together.xyz/v1"),
  xai: preset("xAI", "XAI", "https://api.x.ai/v1"),
  zai: preset("Z.ai", "ZAI", "https://api.z.ai/api/paas/v4"),
} satisfies Record<string, Provider>;

export const PROVIDERS: Record<ProviderName, Provider> = TABLE;
export const PROVIDER_NAMES = Object.keys(TABLE) as ProviderName[];

export type ProviderName = keyof typeof TABLE;

export interface ModelId {
  provider: ProviderName;
  /** The provider's own name for the model. It may hold slashes. */
  name: string;
}

export function parseModelId(id: string): ModelId {
  const [, provider = "", name = ""] = /^([^/]+)\/([^\s\p{C}](?:\P{C}*[^\s\p{C}])?)$/u.exec(id) ?? [];
  if (isProvider(provider)) return { provider, name };
  const fault = provider
    ? `names the unknown provider ${JSON.stringify(provider)}`
    : "is not of the form provider/name";
  const remedy = `Begin it with one of ${PROVIDER_NAMES.join("/, ")}/. Any other server is compatible/<name> with a base URL.`;
  throw new PerdureError("invalid-model", `The model id ${JSON.stringify(id)} ${fault}. ${remedy}`);
}

export const isProvider = (name: string): name is ProviderName => Object.hasOwn(PROVIDERS, name);

/** `OLLAMA_HOST` may be a URL, a host, a host and port, or a port alone. Its server reads it too, as what to listen on. */
export function ollamaUrl(env: Environment): string {
  const given = (env.OLLAMA_HOST ?? "").trim().replace(/^["']+|["']+$/g, "");
  const [, scheme, address = "", path = ""] = /^(?:(\w+):\/\/)?([^/]*)(.*)$/s.exec(given) ?? [];
  const host = address
    .replace(/^[\da-f]*:[\da-f]*:[\da-f:]*$/i, "[$&]")
    .replace(/^(0\.0\.0\.0|\[::\])?(?=:|$)/, "127.0.0.1");
  const origin = scheme ? `${scheme}://${host}` : given === "ollama.com" ? `https://${host}` : undefined;
  return (origin ?? `http://${host}${/:\d+$/.test(host) ? "" : ":11434"}`) + path.replace(/(\/v1)?\/*$/, "/v1");
}
