// The providers that are reached through their AI SDK packages. Each is given all its settings, since it would
// otherwise read the process's environment, which need not be the session's.

import { PerdureError } from "../../core/errors.ts";
import { type Environment, vertexLocation } from "../providers.ts";
import type { LanguageModel } from "./language-model.ts";
import { optionalPackage } from "./optional-package.ts";

interface CloudSettings {
  name: string;
  baseURL: string;
  /** Without one, the cloud's own sign-in is used. */
  apiKey?: string;
  env: Environment;
  fetch: typeof fetch;
  /** Only the request body is needed, so do not sign in. */
  offline?: true;
}

type Connect = (settings: CloudSettings) => Promise<LanguageModel>;

const google: Connect = async ({ name, baseURL, apiKey, fetch }) => {
  const { createGoogleGenerativeAI } = await import("./google.ts");
  return createGoogleGenerativeAI({ baseURL, apiKey, fetch })(name);
};

const azure: Connect = async ({ name, baseURL, apiKey, env, fetch }) => {
  const { createAzure } = await optionalPackage(import("@ai-sdk/azure"), ["@ai-sdk/azure@3"]);
  const tokenProvider = apiKey ? undefined : await azureSignIn(env);
  return createAzure({ baseURL, apiKey, tokenProvider, fetch })(name);
};

async function azureSignIn(env: Environment): Promise<() => Promise<string>> {
  const { AZURE_OPENAI_AD_TOKEN: token, AZURE_TENANT_ID: tenantId, AZURE_CLIENT_ID, AZURE_CLIENT_SECRET } = env;
  if (token) return async () => token;
  const need = "With no API key (AZURE_API_KEY), signing in to Azure";
  const identity = await optionalPackage(import("@azure/identity"), ["@azure/identity@4"], need);
  const credential =
    tenantId && AZURE_CLIENT_ID && AZURE_CLIENT_SECRET
      ? new identity.ClientSecretCredential(tenantId, AZURE_CLIENT_ID, AZURE_CLIENT_SECRET)
      : new identity.DefaultAzureCredential({ tenantId });
  return identity.getBearerTokenProvider(credential, "https://cognitiveservices.azure.com/.default");
}

const bedrock: Connect = async ({ name, baseURL, apiKey, env, fetch }) => {
  const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey, AWS_SESSION_TOKEN } = env;
  const needsChain = !apiKey && !(accessKeyId && secretAccessKey && !env.AWS_PROFILE);
  const packages = ["@ai-sdk/amazon-bedrock@4", ...(needsChain ? ["@aws-sdk/credential-provider-node@3"] : [])];
  const { createAmazonBedrock } = await optionalPackage(import("@ai-sdk/amazon-bedrock"), packages);
  const region =
    /bedrock-runtime(?:-fips)?\.([\w-]+)\./.exec(baseURL)?.[1] ?? (env.AWS_REGION || env.AWS_DEFAULT_REGION);
  const settings = { baseURL, region, apiKey: apiKey ?? "", fetch };
  if (!needsChain) {
    return createAmazonBedrock({ ...settings, accessKeyId, secretAccessKey, sessionToken: AWS_SESSION_TOKEN })(name);
  }
  const { defaultProvider } = await optionalPackage(import("@aws-sdk/credential-provider-node"), packages);
  const chain = defaultProvider({
    profile: env.AWS_PROFILE,
    filepath: env.AWS_SHARED_CREDENTIALS_FILE,
    configFilepath: env.AWS_CONFIG_FILE,
    ignoreCache: true,
  });
  return createAmazonBedrock({ ...settings, credentialProvider: () => chain() })(name);
};

const vertex: Connect = async ({ name, baseURL, apiKey, env, fetch, offline }) => {
  const project = env.GOOGLE_VERTEX_PROJECT || env.GOOGLE_CLOUD_PROJECT;
  const location = vertexLocation(env);
  const isClaude = name.startsWith("claude");
  const key = isClaude ? undefined : apiKey;
  if (!key && !project && !offline) {
    const remedy = "Set GOOGLE_CLOUD_PROJECT, and sign in with: gcloud auth application-default login";
    throw new PerdureError("invalid-model", `The model vertex/${name} needs a project. ${remedy}`);
  }
  const root = key ? baseURL : `${baseURL}/projects/${project}/locations/${location}`;
  const settings = { project, location, fetch, googleAuthOptions: { keyFile: env.GOOGLE_APPLICATION_CREDENTIALS } };
  const packages = ["@ai-sdk/google-vertex@4"];
  if (isClaude) {
    const { createVertexAnthropic } = await optionalPackage(import("@ai-sdk/google-vertex/anthropic"), packages);
    const generateAuthToken = offline && (async () => "none");
    return createVertexAnthropic({ ...settings, generateAuthToken, baseURL: `${root}/publishers/anthropic/models` })(
      name,
    );
  }
  const { createVertex } = await optionalPackage(import("@ai-sdk/google-vertex"), packages);
  return createVertex({ ...settings, apiKey: key ?? "", baseURL: `${root}/publishers/google` })(name);
};

export const CLOUDS = { google, azure, bedrock, vertex };
