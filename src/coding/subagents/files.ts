// Finds and reads the agents that are defined in Markdown files.

import { basename, join } from "node:path";
import { milliseconds } from "../../core/duration.ts";
import { messageOf } from "../../core/errors.ts";
import { model } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { parseFrontMatter } from "../knowledge/front-matter.ts";
import { namesIn, readGuarded } from "../knowledge/guarded-read.ts";
import { ownersOfFiles, type Places } from "../knowledge/places.ts";

/** How a subagent differs from its parent. Only `model` can be anything but a restriction. */
export interface Role {
  name: string;
  description?: string;
  instructions?: string;
  /** The only ones of its parent's tools that it may call. */
  tools?: string[];
  readOnly?: boolean;
  model?: string;
  steps?: number;
  timeout?: number;
  /** It comes from the repository, and not from the home directory. */
  foreign?: boolean;
}

const MAX_IN_FOLDER = 100;

/** The repository's roles replace the user's of the same name, and choose their models, only if it is `trusted`. */
export async function findRoles(places: Places, trusted: boolean): Promise<{ roles: Role[]; warnings: string[] }> {
  const { userHome, repository } = places;
  const roles = new Map<string, Role>();
  const warnings: string[] = [];
  for (const top of ownersOfFiles(places)) {
    const foreign = top !== userHome;
    const folder = join(top, ".agents", "agents");
    const files = namesIn(folder).filter((name) => /^[^.].*\.md$/i.test(name));
    if (files.length > MAX_IN_FOLDER) warnings.push(`Only the first ${MAX_IN_FOLDER} agents in ${folder} are read.`);
    for (const path of files.slice(0, MAX_IN_FOLDER).map((name) => join(folder, name))) {
      try {
        const text = await readGuarded(path, places, (real) => !foreign || isWithin(repository, real));
        const role = await parseRole(text, basename(path).slice(0, -".md".length));
        if (foreign && !trusted) {
          if (roles.get(role.name)?.foreign === false) throw new Error("you have an agent of that name");
          if (role.model) warnings.push(`Ignored the model in ${path}, since the workspace is not trusted.`);
          role.model = undefined;
        }
        // An id that cannot be used would otherwise fail the parent's turn, long after.
        if (role.model) model(role.model);
        roles.set(role.name, { ...role, foreign });
      } catch (error) {
        warnings.push(`Skipped the agent ${path}: ${messageOf(error).replace(/\.$/, "")}.`);
      }
    }
  }
  return { roles: [...roles.values()], warnings };
}

async function parseRole(text: string, fileName: string): Promise<Role> {
  const { name, description, body, fields } = await parseFrontMatter(text, fileName);
  const { tools, model, steps, timeout, readonly = "false", ...others } = normalised(fields);
  // A restriction that is misspelt must not pass for none.
  const [unknown] = Object.keys(others).filter((key) => !["name", "description", "color"].includes(key));
  if (unknown) throw new Error(`it has the unknown field "${unknown}". Use tools, read-only, model, steps or timeout`);
  if (!/^(true|false)$/i.test(String(readonly))) throw new Error("its read-only must be true or false");
  if (steps !== undefined && !/^[1-9]\d{0,8}$/.test(String(steps))) throw new Error("its steps must be 1 or more");
  return {
    name: name.toLowerCase(),
    description,
    instructions: body,
    tools:
      tools === undefined
        ? undefined
        : (String(tools)
            .toLowerCase()
            .match(/[^\s,]+/g) ?? []),
    readOnly: /true/i.test(String(readonly)),
    model: model && model !== "inherit" ? String(model) : undefined,
    steps: steps === undefined ? undefined : Number(steps),
    timeout: timeout === undefined ? undefined : milliseconds(String(timeout)),
  };
}

/** `read-only`, `read_only` and `readOnly` are one field. */
const normalised = (fields: Record<string, unknown>) =>
  Object.fromEntries(Object.entries(fields).map(([key, value]) => [key.toLowerCase().replace(/[-_]/g, ""), value]));
