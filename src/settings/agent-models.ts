import { readdirSync } from "node:fs";
import { join } from "node:path";
import { readSettingsText } from "./file.ts";
import { orUndefined } from "./paths.ts";
import type { NeedsTrust } from "./schema.ts";

/** A provider's model, in YAML or TOML. A bare name, such as another agent's alias, chooses nothing here. */
const MODEL = /^[ \t{"']*model["']?\s*[:=][\s"'>|-]*([^\s"'/]+\/[^\s"']+)/im;

/**
 * The models that a folder's agent files choose. Prompts go to that provider, so each needs trust. A file that cannot
 * be read is reported where agents are loaded.
 */
export function agentModelsIn(folder: string): NeedsTrust {
  const models: NeedsTrust = {};
  for (const agents of [".agents/agents", ".claude/agents", ".codex/agents"]) {
    for (const name of orUndefined(() => readdirSync(join(folder, agents)))?.slice(0, 100) ?? []) {
      const text = /\.(md|toml)$/i.test(name)
        ? orUndefined(() => readSettingsText(join(folder, agents, name)))
        : undefined;
      const model = MODEL.exec(text?.trimStart().split(/\n---/)[0]?.slice(0, 16_384) ?? "")?.[1];
      if (model) models[`model in ${agents}/${name}`] = model;
    }
  }
  return models;
}
