// What Claude Code's and Codex's own settings hold. None of it applies here by itself, and the user is told so.

import { join } from "node:path";
import type { Extension } from "../../index.ts";
import { findCommands } from "./commands.ts";
import { findFiles } from "./guarded-read.ts";
import { foldersDown, type Places, placesFor } from "./places.ts";
import { sayOnce } from "./telling.ts";

/** Tells the user of each part of a set-up that is found and not used. */
export function unusedSetup(places: Places): Extension {
  const looked = new Set<string>();
  return {
    async notes(ctx) {
      if (ctx.parent || looked.has(ctx.session.id)) return [];
      looked.add(ctx.session.id);
      const known = placesFor(places, ctx);
      const { commands, problems } = await findCommands(known);
      const foreign = places.untrusted && commands.find(({ isUsers }) => !isUsers);
      if (foreign) ctx.addTaint({ untrusted: `the command /${foreign.name}` });
      const unused = commands.flatMap(({ unused }) => unused ?? []);
      await sayOnce(ctx, [...problems, ...new Set(unused), ...(await unusedSettings(known))]);
      return [];
    },
  };
}

async function unusedSettings(places: Places): Promise<string[]> {
  const { personal, claudeHome, codexHome, repository, workspace } = places;
  const inProject = (name: string) => foldersDown(repository, workspace).map((folder) => join(folder, name));
  const files = new Set([
    ...[...(personal ? [claudeHome] : []), ...inProject(".claude")].flatMap((folder) =>
      findFiles(folder, "settings.json", "settings.local.json"),
    ),
    ...[...(personal ? [codexHome] : []), ...inProject(".codex")].flatMap((folder) =>
      findFiles(folder, "config.toml", "hooks.json", "rules"),
    ),
  ]);
  const remedy = "Put the rules and hooks that you want in Perdure's config.json.";
  const said =
    files.size > 0 ? [`Another agent's settings do not apply here: ${[...files].join(", ")}. ${remedy}`] : [];
  if (!personal) return said;
  const { missingServers } = await import("../../settings/other-servers.ts");
  const names = Object.keys((await missingServers(places)).servers);
  if (names.length === 0) return said;
  return [...said, `Another agent has the MCP servers ${names.join(", ")}. To use them here, run: perdure mcp import`];
}
