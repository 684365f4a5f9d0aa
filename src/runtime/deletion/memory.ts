// Removes a session from memory's history, where each version of a file is a JSON file in `.history`.

import { hash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import { withFolderLock } from "../../workspace/folder-lock.ts";
import type { Kept } from "./footprint.ts";

interface Version {
  id: string;
  name: string;
  before: string;
  after: string;
  /** For a change made by `dream`: quotations, each beginning with its session's name. */
  sources?: string[];
}

interface Author {
  tenant: string;
  /** The idempotency keys of its calls to the memory tool. A version's id is made from one. */
  calls: string[];
  /** The session's name, if `dream` has read it. */
  dreamName?: string;
}

/**
 * The operator's memory is meant to outlive sessions, so its lines stay in the file and are reported. A tenant cannot
 * edit its memory, so there the lines are removed too.
 */
export async function removeFromMemory(home: string, { tenant, calls, dreamName }: Author): Promise<Kept[]> {
  if (!calls.length && dreamName === undefined) return [];
  const ids = calls.map((key) => hash("sha256", key).slice(0, 8));
  const isOwn = ({ id, sources = [] }: Version) =>
    ids.includes(id) || (dreamName !== undefined && sources.some((source) => source.startsWith(`${dreamName} `)));
  const removeFrom = (history: string) => {
    const versions = versionsIn(history);
    const names = new Set(versions.filter(isOwn).map(({ name }) => name));
    return [...names].flatMap((name) => {
      const ofFile = versions.filter((version) => version.name === name);
      return removeVersions(join(dirname(history), name), ofFile, isOwn, tenant === DEFAULT_TENANT);
    });
  };
  const kept: Kept[] = [];
  for (const history of historiesOf(home, tenant))
    kept.push(...(await withFolderLock(history, () => removeFrom(history))));
  return kept;
}

/** Removes a user's own memory, with its history. In the default tenant there is only the operator's, which stays. */
export function removeUserMemory(home: string, tenant: string, user: string): void {
  const foldersOf = (parent: string, name: string) =>
    (existsSync(parent) ? readdirSync(parent) : [])
      .filter((folder) => folder.endsWith(hash("sha256", name).slice(0, 16)))
      .map((folder) => join(parent, folder));
  for (const top of foldersOf(join(home, "memory", "tenants"), tenant))
    for (const folder of foldersOf(join(top, "users"), user)) rmSync(folder, { recursive: true, force: true });
}

function removeVersions(
  path: string,
  versions: Version[],
  isOwn: (version: Version) => boolean,
  keep: boolean,
): Kept[] {
  const added = new Set(versions.filter(isOwn).flatMap(addedBy));
  const without = (text: string) =>
    text
      .split(/(?<=\n)/)
      .filter((line) => !added.has(line.trimEnd()))
      .join("");
  const current = existsSync(path) ? readFileSync(path, "utf8") : "";
  const left = without(current);
  if (!keep && left !== current) {
    if (left.trim()) writeFileSync(path, left);
    else rmSync(path);
  }
  const fileOf = ({ id }: Version) => join(dirname(path), ".history", `${id}.json`);
  for (const version of versions.filter((one) => !isOwn(one))) {
    const cleaned = { ...version, before: without(version.before), after: without(version.after) };
    writeFileSync(fileOf(version), `${JSON.stringify(cleaned, null, 2)}\n`);
  }
  // Remove these last, since they record which lines were the session's.
  for (const version of versions.filter(isOwn)) rmSync(fileOf(version));
  if (!keep || left === current) return [];
  return [{ kind: "memory", path, message: `What it saved in the memory ${path}. Edit or remove that file.` }];
}

function addedBy({ before, after }: Version): string[] {
  const known = new Set(before.split("\n"));
  return after.split("\n").flatMap((line) => (line.trim() && !known.has(line) ? [line.trimEnd()] : []));
}

function historiesOf(home: string, tenant: string): string[] {
  const top = join(home, "memory");
  const paths = existsSync(top) ? readdirSync(top, { recursive: true, encoding: "utf8" }) : [];
  const mark = hash("sha256", tenant).slice(0, 16);
  const isTenants = ([first, second = ""]: string[]) =>
    tenant === DEFAULT_TENANT ? first !== "tenants" : first === "tenants" && second.endsWith(mark);
  return paths
    .filter((path) => path.endsWith(`${sep}.history`) && isTenants(path.split(sep)))
    .map((path) => join(top, path));
}

const versionsIn = (history: string): Version[] =>
  readdirSync(history)
    .filter((name) => name.endsWith(".json"))
    .map((name) => JSON.parse(readFileSync(join(history, name), "utf8").trim()));
