// Warns the user that Claude Code's and Codex's own settings do not apply here.

import { join } from "node:path";
import type { Extension } from "../../index.ts";
import { findCommands } from "./commands.ts";
import { findFiles } from "./guarded-read.ts";
import { foldersDown, type KnowledgeLocations, locationsFor } from "./locations.ts";
import { noticeOnceEver } from "./notices.ts";

export function unusedSetup(locations: KnowledgeLocations): Extension {
  const checked = new Set<string>();
  return {
    async notes(ctx) {
      if (ctx.parent || checked.has(ctx.session.id)) return [];
      checked.add(ctx.session.id);
      const known = locationsFor(locations, ctx);
      const { commands, problems } = await findCommands(known);
      const foreign = locations.untrusted && commands.find(({ isUsers }) => !isUsers);
      if (foreign) ctx.addTaint({ untrusted: `the command /${foreign.name}` });
      const unused = commands.flatMap(({ unused }) => unused ?? []);
      await noticeOnceEver(ctx, [...problems, ...new Set(unused), ...(await unusedSettings(known))]);
      return [];
    },
  };
}

async function unusedSettings(locations: KnowledgeLocations): Promise<string[]> {
  const { personal, claudeHome, codexHome, repository, workspace } = locations;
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
  const messages =
    files.size > 0 ? [`Another agent's settings do not apply here: ${[...files].join(", ")}. ${remedy}`] : [];
  if (!personal) return messages;
  const { missingServers } = await import("../../settings/mcp-import.ts");
  const names = Object.keys((await missingServers(locations)).servers);
  if (names.length === 0) return messages;
  return [
    ...messages,
    `Another agent has the MCP servers ${names.join(", ")}. To use them here, run: perdure mcp import`,
  ];
}
