import { onTestFinished } from "vitest";
import { createServer, type ServerOptions } from "../../../src/server/index.ts";
import type { World } from "../../support/world.ts";

export const TOKEN = "the-operator's-token";

/** A server in this process, on a store in the world. */
export async function served(world: World, options: Partial<ServerOptions>, port = 0) {
  const places = { store: world.path("../store.db"), workspace: world.workspace, workspaces: world.path("../others") };
  const server = await createServer({ token: TOKEN, ...places, ...options });
  onTestFinished(() => server.close({ grace: 0 }));
  return { server, url: await server.listen({ port }) };
}

/** Takes a token such as `acme read,write` at its word, so that a test can be any caller. */
export const anyCaller: ServerOptions["authenticate"] = ({ headers }) => {
  const [, tenant, scopes] = /^Bearer (\w+) ([\w,]+)$/.exec(headers.get("authorization") ?? "") ?? [];
  return tenant && scopes ? { tenant, user: "ann", scopes: scopes.split(",") as "read"[] } : undefined;
};
