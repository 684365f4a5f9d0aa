import { PerdureError } from "../core/errors.ts";
import type { Wire } from "./wires/wire.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

export interface Provider {
  wire(): Promise<Wire>;
  /** Where it is, unless the caller says otherwise. */
  baseUrl(env: Environment): string | undefined;
  keyVariable?: string;
  needsKey?: true;
}

const chat = async () => (await import("./wires/chat.ts")).chat;

export const PROVIDERS = {
  anthropic: {
    wire: async () => (await import("./wires/messages.ts")).messages,
    // By Anthropic's convention this variable leaves out the version.
    baseUrl: (env) => (env.ANTHROPIC_BASE_URL || "https://api.anthropic.com").replace(/(\/v1)?\/*$/, "/v1"),
    keyVariable: "ANTHROPIC_API_KEY",
    needsKey: true,
  },
  openai: {
    wire: async () => (await import("./wires/responses.ts")).responses,
    baseUrl: (env) => env.OPENAI_BASE_URL || "https://api.openai.com/v1",
    keyVariable: "OPENAI_API_KEY",
    needsKey: true,
  },
  openrouter: {
    wire: chat,
    baseUrl: () => "https://openrouter.ai/api/v1",
    keyVariable: "OPENROUTER_API_KEY",
    needsKey: true,
  },
  ollama: { wire: chat, baseUrl: ollamaUrl },
  compatible: { wire: chat, baseUrl: (env) => env.PERDURE_BASE_URL || undefined, keyVariable: "PERDURE_API_KEY" },
} satisfies Record<string, Provider>;

export type ProviderName = keyof typeof PROVIDERS;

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
  const remedy = `Begin it with one of ${Object.keys(PROVIDERS).join("/, ")}/. Any other server is compatible/<name> with a base URL.`;
  throw new PerdureError("invalid-model", `The model id ${JSON.stringify(id)} ${fault}. ${remedy}`);
}

const isProvider = (name: string): name is ProviderName => Object.hasOwn(PROVIDERS, name);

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
