// Finds and reads the agents that are defined in files: ours and Claude Code's in Markdown, and Codex's in TOML.

import { basename, extname, join } from "node:path";
import { milliseconds } from "../../core/duration.ts";
import { messageOf } from "../../core/errors.ts";
import { model } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { nameAndDescription, parseFrontMatter } from "../knowledge/front-matter.ts";
import { namesIn, readGuarded } from "../knowledge/guarded-read.ts";
import { foldersFor, type KnowledgeLocations } from "../knowledge/locations.ts";

/** How a subagent differs from its parent. Apart from `model`, a role can only restrict. */
export interface Role {
  name: string;
  description?: string;
  instructions?: string;
  /** Allows only these of its parent's tools. */
  tools?: string[];
  /** Tools that it may not call. */
  without?: string[];
  readOnly?: boolean;
  model?: string;
  steps?: number;
  timeout?: number;
  /** It comes from the repository, and not from the home directory. */
  foreign?: boolean;
}

const MAX_IN_FOLDER = 100;

/** The repository's roles replace the user's of the same name, and choose their models, only if it is `trusted`. */
export async function findRoles(locations: KnowledgeLocations, trusted: boolean) {
  const { repository } = locations;
  /** Warnings about unsupported fields in other agents' files. */
  const unused: string[] = [];
  const roles = new Map<string, Role>();
  const warnings: string[] = [];
  for (const { folder, isUsers } of foldersFor("agents", locations)) {
    const foreign = !isUsers;
    const files = namesIn(folder).filter((name) => /^[^.].*\.(md|toml)$/i.test(name));
    if (files.length > MAX_IN_FOLDER) warnings.push(`Only the first ${MAX_IN_FOLDER} agents in ${folder} are read.`);
    for (const path of files.slice(0, MAX_IN_FOLDER).map((name) => join(folder, name))) {
      try {
        const text = await readGuarded(path, locations, (real) => !foreign || isWithin(repository, real));
        const { role, ignored } = await parseRole(text, path, folder.endsWith("/.agents/agents"));
        if (ignored.length > 0) unused.push(`In the agent ${path}, these are ignored: ${ignored.join(", ")}.`);
        if (foreign && !trusted) {
          if (roles.get(role.name)?.foreign === false) throw new Error("you have an agent of that name");
          if (role.model)
            warnings.push(
              `Ignored the model in ${path}, since the workspace is not trusted. To use it, run: perdure trust`,
            );
          role.model = undefined;
        }
        // Validate the id now, or it would fail the parent's turn much later.
        if (role.model) model(role.model);
        roles.set(role.name, { ...role, foreign });
      } catch (error) {
        warnings.push(`Skipped the agent ${path}: ${messageOf(error).replace(/\.$/, "")}.`);
      }
    }
  }
  return { roles: [...roles.values()], warnings, unused };
}

/**
 * In a file of `ours` an unknown field is an error, since it may be a misspelt restriction. Other agents' files have
 * many fields of their own.
 */
async function parseRole(text: string, path: string, ours: boolean): Promise<{ role: Role; ignored: string[] }> {
  const parse = /\.toml$/i.test(path) ? parseToml : parseFrontMatter;
  const { name, description, body, fields } = await parse(text, basename(path, extname(path)));
  const {
    tools,
    disallowedtools,
    model,
    maxturns,
    steps = maxturns,
    timeout,
    readonly = "false",
    ...others
  } = normalised(fields);
  const onlyReads = (key: string) => ["permissionmode plan", "sandboxmode read-only"].includes(`${key} ${others[key]}`);
  const ignored = Object.keys(others).filter(
    (key) => !["name", "description", "color"].includes(key) && !onlyReads(key),
  );
  if (ours && ignored[0]) {
    throw new Error(`it has the unknown field "${ignored[0]}". Use tools, read-only, model, steps or timeout`);
  }
  if (!/^(true|false)$/i.test(String(readonly))) throw new Error("its read-only must be true or false");
  if (steps !== undefined && !/^[1-9]\d{0,8}$/.test(String(steps))) throw new Error("its steps must be 1 or more");
  const named = model && model !== "inherit" ? String(model) : undefined;
  const isAlias = !ours && named?.includes("/") === false;
  if (isAlias) ignored.push(`the model "${named}" (it uses the session's)`);
  const allowed = toolsIn(tools);
  ignored.push(...(allowed ?? []).filter((tool) => tool.includes("(")).map((tool) => `the tool ${tool}`));
  const role = {
    name: name.toLowerCase(),
    description,
    instructions: body,
    tools: allowed,
    without: toolsIn(disallowedtools)?.map((tool) => tool.replace(/\(.*/, "")),
    readOnly: /true/i.test(String(readonly)) || Object.keys(others).some(onlyReads),
    model: isAlias ? undefined : named,
    steps: steps === undefined ? undefined : Number(steps),
    timeout: timeout === undefined ? undefined : milliseconds(String(timeout)),
  };
  return { role, ignored };
}

async function parseToml(text: string, fileName: string) {
  const { developer_instructions: body = "", ...fields } = (await import("smol-toml")).parse(text);
  return { ...nameAndDescription(fields, fileName), body: String(body).trim(), fields };
}

/** Claude Code's names for tools, where they differ from ours by more than letter case. */
const TOOL_NAMES = new Map(
  Object.entries({
    multiedit: "edit",
    ls: "glob",
    webfetch: "web_fetch",
    websearch: "web_search",
    todowrite: "todo",
    agent: "task",
    askuserquestion: "ask",
    bashoutput: "job",
    killshell: "job",
  }),
);

function toolsIn(field: unknown): string[] | undefined {
  if (field === undefined || field === "*") return undefined;
  const names =
    String(field)
      .toLowerCase()
      .match(/[^\s,(]+(\([^)]*\))?/g) ?? [];
  return names.map((name) => TOOL_NAMES.get(name) ?? name);
}

/** `read-only`, `read_only` and `readOnly` are one field. */
const normalised = (fields: Record<string, unknown>) =>
  Object.fromEntries(Object.entries(fields).map(([key, value]) => [key.toLowerCase().replace(/[-_]/g, ""), value]));
