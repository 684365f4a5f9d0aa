import { join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { z } from "zod";
import { type Client, connect } from "../../src/client/index.ts";
import { agent, tool } from "../../src/index.ts";
import { createServer, type ServerOptions } from "../../src/server/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import type { World } from "../support/world.ts";

export const TOKEN = "the-operators-token-0123456789";

const simple = (name: string, more = {}) =>
  tool({ name, description: name, input: z.object({}), run: () => `${name} done`, ...more });

/** Calls the tool that a message names, as in "use pay", and then repeats what it was told. */
export const obedient = scriptedModel(({ messages, results }) => {
  const usage = { inputTokens: 90, outputTokens: 10 };
  const last = messages.at(-1);
  if (last?.role === "results") return { text: results.join(), usage };
  const name = /use (\w+)/.exec(JSON.stringify(last))?.[1];
  return name ? { calls: [{ name }], usage } : { text: "Hello.", usage };
});

export const helper = agent({
  name: "helper",
  model: obedient,
  tools: [
    simple("look", { traits: { private: true } }),
    simple("mail", { traits: { sends: true } }),
    simple("pay", { approval: true }),
    tool({ name: "whoami", description: "Shows its credentials.", run: (_, ctx) => ctx.credentials() }),
  ],
});

/** A server in this process, on a real port and a real store, which closes when the test ends. */
export async function served(world: World, options: Partial<ServerOptions> = {}) {
  vi.stubEnv("PERDURE_HOME", world.env.PERDURE_HOME);
  const server = await createServer({
    store: join(world.root, "store.db"),
    agents: [helper],
    token: TOKEN,
    ...options,
  });
  onTestFinished(() => server.close({ grace: 0 }));
  const url = await server.listen();
  const operator = connect({ url, token: TOKEN, retries: 0 });

  const send = (method: string, path: string, body?: unknown, headers: Record<string, string> = {}) =>
    fetch(url + path, {
      method,
      headers: { authorization: `Bearer ${TOKEN}`, ...headers },
      body: typeof body === "string" || body === undefined ? body : JSON.stringify(body),
    });

  /** A client with a token of its own. */
  async function as(request: Parameters<Client["createToken"]>[0]) {
    const { token, id } = await operator.createToken(request);
    return Object.assign(connect({ url, token, retries: 0 }), { token, id });
  }

  return { server, url, operator, send, as };
}

export const codeOf = async (response: Response) => [response.status, Object(await response.json()).error?.code];

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found: T[] = [];
  for await (const item of items) found.push(item);
  return found;
}
