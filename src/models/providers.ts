import { PerdureError } from "../core/errors.ts";
import type { ModelApi, SdkApi } from "./apis/api.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

export interface Provider {
  /** The display name. */
  label: string;
  api(): Promise<ModelApi | SdkApi>;
  /** The base URL, unless the caller, the environment or a stored login gives another. */
  defaultUrl?: string;
  /** The address that the environment gives. */
  baseUrl(env: Environment): string | undefined;
  /** The first that is set holds the key. Messages mention the first in the list. */
  keyVariables: readonly string[];
  needsKey?: true;
  /** `public`: its model list needs no key, so cannot verify one. `none`: it has no usable list. */
  list?: "public" | "none";
  /** A cloud needs no key, since it has a sign-in of its own. */
  cloud?: {
    /** How to sign in. */
    signIn: string;
    /** The variable that its address is built from, and the prompt that asks for it. */
    variable?: string;
    question?: string;
  };
  /** The model to use when nobody names one. */
  defaultModel?: string;
}

const chat = async () => (await import("./apis/chat.ts")).chat;

const throughSdk = (name: "google" | "azure" | "bedrock" | "vertex") => async () =>
  (await import("./ai-sdk/adapter.ts")).cloudApi(name);

/** A host that speaks Chat Completions. Its variables are `<prefix>_API_KEY` and `<prefix>_BASE_URL`. */
const preset = (label: string, prefix: string, defaultUrl: string): Provider => ({
  label,
  api: chat,
  defaultUrl,
  baseUrl: (env) => env[`${prefix}_BASE_URL`],
  keyVariables: [`${prefix}_API_KEY`],
  needsKey: true,
});

const TABLE = {
  anthropic: {
    ...preset("Anthropic", "ANTHROPIC", "https://api.anthropic.com/v1"),
    api: async () => (await import("./apis/messages.ts")).messages,
    // By Anthropic's convention this variable leaves out the version.
    baseUrl: (env) => (env.ANTHROPIC_BASE_URL || undefined)?.replace(/(\/v1)?\/*$/, "/v1"),
    defaultModel: "claude-sonnet-5-5",
  },
  openai: {
    ...preset("OpenAI", "OPENAI", "https://api.openai.com/v1"),
    api: async () => (await import("./apis/responses.ts")).responses,
    defaultModel: "gpt-5.6-terra",
  },
  openrouter: {
    ...preset("OpenRouter", "OPENROUTER", "https://openrouter.ai/api/v1"),
    list: "public",
    defaultModel: "anthropic/claude-sonnet-5.5",
  },
  ollama: { label: "Ollama", api: chat, baseUrl: ollamaUrl, keyVariables: [] },
  compatible: {
    label: "Another server",
    api: chat,
    baseUrl: (env) => env.PERDURE_BASE_URL,
    keyVariables: ["PERDURE_API_KEY"],
  },
  google: {
    ...preset("Google Gemini", "GEMINI", "https://generativelanguage.googleapis.com/v1beta"),
    api: throughSdk("google"),
    keyVariables: ["GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"],
    defaultModel: "gemini-flash-latest",
  },
  azure: {
    label: "Azure OpenAI",
    api: throughSdk("azure"),
    baseUrl: ({ AZURE_OPENAI_ENDPOINT: endpoint, AZURE_RESOURCE_NAME: resource }) =>
      (endpoint || undefined)?.replace(/(\/openai(\/v1)?)?\/*$/, "/openai/v1") ??
      (resource && `https://${resource}.openai.azure.com/openai/v1`),
    keyVariables: ["AZURE_API_KEY", "AZURE_OPENAI_API_KEY"],
    list: "none",
    cloud: {
      signIn: "Run `az login` or `perdure login azure`, or set AZURE_API_KEY.",
      variable: "AZURE_RESOURCE_NAME",
      question: "The name of your Azure resource, or its URL",
    },
  },
  bedrock: {
    label: "Amazon Bedrock",
    api: throughSdk("bedrock"),
    baseUrl: ({ AWS_ENDPOINT_URL_BEDROCK_RUNTIME: endpoint, AWS_REGION, AWS_DEFAULT_REGION }) => {
      const region = AWS_REGION || AWS_DEFAULT_REGION;
      return endpoint || (region && `https://bedrock-runtime.${region}.amazonaws.com`);
    },
    keyVariables: ["AWS_BEARER_TOKEN_BEDROCK"],
    list: "none",
    cloud: {
      signIn: "Run `aws sso login` or `perdure login bedrock`, or set AWS_PROFILE or the AWS access keys.",
      variable: "AWS_REGION",
      question: "Your AWS region, as in us-east-1",
    },
  },
  vertex: {
    label: "Google Vertex AI",
    api: throughSdk("vertex"),
    defaultUrl: "https://aiplatform.googleapis.com/v1",
    baseUrl: (env) => {
      const location = vertexLocation(env);
      if (location === "global") return undefined;
      const host = location.includes("-") ? `${location}-aiplatform` : `aiplatform.${location}.rep`;
      return `https://${host}.googleapis.com/v1`;
    },
    keyVariables: ["GOOGLE_VERTEX_API_KEY"],
    list: "none",
    cloud: { signIn: "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS." },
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
  const problem = provider
    ? `names the unknown provider ${JSON.stringify(provider)}`
    : "is not of the form provider/name";
  const remedy = `Begin it with one of ${PROVIDER_NAMES.join("/, ")}/. Any other server is compatible/<name> with a base URL.`;
  throw new PerdureError("invalid-model", `The model id ${JSON.stringify(id)} ${problem}. ${remedy}`);
}

export const isProvider = (name: string): name is ProviderName => Object.hasOwn(PROVIDERS, name);

export const vertexLocation = (env: Environment) => env.GOOGLE_VERTEX_LOCATION || env.GOOGLE_CLOUD_LOCATION || "global";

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
