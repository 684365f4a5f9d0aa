// Reads what Ollama's own API reports and its Chat Completions API does not.

import { json } from "node:stream/consumers";
import { routeOf } from "./endpoint.ts";
import { send } from "./http.ts";

interface OllamaResponse {
  models?: { name: string; context_length?: number; remote_host?: string }[];
  capabilities?: string[];
}

/** The newest model on this machine that can call tools. */
export async function modelWithTools(baseUrl: URL): Promise<string | undefined> {
  for (const { name, remote_host } of await list(baseUrl, "tags")) {
    if (remote_host) continue;
    const { capabilities } = await ask(baseUrl, "show", { model: name });
    if (capabilities ? capabilities.includes("tools") : !name.includes("embed")) return name;
  }
  return undefined;
}

/** The window that the model was loaded with, which is often far less than it was trained for. */
export async function loadedWindow(baseUrl: URL, name: string): Promise<number | undefined> {
  return (await list(baseUrl, "ps")).find((one) => one.name === name || one.name === `${name}:latest`)?.context_length;
}

async function list(baseUrl: URL, route: string) {
  const { models } = await ask(baseUrl, route);
  return Array.isArray(models) ? models.filter((one) => typeof one?.name === "string") : [];
}

async function ask(baseUrl: URL, route: string, input?: object): Promise<OllamaResponse> {
  try {
    const request = { body: input && JSON.stringify(input), signal: AbortSignal.timeout(2000) };
    return (await json(await send(routeOf(baseUrl, `../api/${route}`), request))) ?? {};
  } catch {
    // These are only hints, and a server that is down is reported by the request that needs it.
    return {};
  }
}
