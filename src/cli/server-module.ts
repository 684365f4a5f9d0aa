import { pathToFileURL } from "node:url";
import { messageOf, PerdureError } from "../core/errors.ts";
import type { ServerOptions } from "../server/server.ts";

const OPTIONS = [
  "webhooks",
  "notify",
  "jwt",
  "authenticate",
  "authorize",
  "showReasoning",
  "retention",
  "credentials",
  "extensions",
  "workspaces",
  "card",
] as const;

/** The default export of `serve --config`: those of a server's options that no flag can give. */
export async function loadServerModule(path: string): Promise<Pick<ServerOptions, (typeof OPTIONS)[number]>> {
  const refuse = (reason: string) => new PerdureError("invalid-config", `The module ${path} ${reason}`);
  const { default: exported } = await import(pathToFileURL(path).href).catch((error) => {
    throw refuse(`failed to load: ${messageOf(error).replace(/\.?$/, ".")} Run it with node to see where.`);
  });
  if (exported?.constructor !== Object)
    throw refuse("exports no object by default. End it with: export default { ... }");
  const unknown = Object.keys(exported).find((name) => !OPTIONS.some((option) => option === name));
  if (unknown) throw refuse(`has the unknown option "${unknown}". Use ${OPTIONS.join(", ")}.`);
  return exported;
}
