// Each trusted workspace has its own file in the home folder, so concurrent writes never overwrite each other.

import { hash } from "node:crypto";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { messageOf, PerdureError } from "../core/errors.ts";
import { readSettingsText } from "./file.ts";
import type { NeedsTrust } from "./schema.ts";

/** The trust state of one folder's settings. `changed` means that they were edited after being trusted. */
export interface FolderTrust {
  state: "not-needed" | "trusted" | "untrusted" | "changed";
  home: string;
  /** The real path. */
  workspace: string;
  /** The settings that need trust, by name. */
  parts: NeedsTrust;
}

/** The trust state of a workspace, together with its parent folders in the repository. */
export interface Trust extends FolderTrust {
  folders: FolderTrust[];
}

type TrustSubject = Omit<FolderTrust, "state">;

export const trustFile = ({ home, workspace }: TrustSubject) =>
  join(home, "trust", `${hash("sha256", workspace)}.json`);

function recordOf({ workspace, parts }: TrustSubject): string {
  const sorted = Object.entries(parts).sort(([one], [other]) => (one < other ? -1 : 1));
  return `${JSON.stringify({ workspace, digest: hash("sha256", JSON.stringify(sorted)) })}\n`;
}

export function trustOf(subject: TrustSubject): FolderTrust {
  if (Object.keys(subject.parts).length === 0) return { ...subject, state: "not-needed" };
  const stored = readSettingsText(trustFile(subject));
  if (stored === undefined) return { ...subject, state: "untrusted" };
  return { ...subject, state: stored === recordOf(subject) ? "trusted" : "changed" };
}

/** One state for all folders whose settings apply. A parent folder's are prefixed with its relative path. */
export function combinedTrust(home: string, workspace: string, all: FolderTrust[]): Trust {
  const folders = all.filter(({ state }) => state !== "not-needed");
  const worst = (["changed", "untrusted", "trusted"] as const).find((one) => all.some(({ state }) => state === one));
  const parts = folders.flatMap((folder) => {
    const prefix = relative(workspace, folder.workspace);
    return Object.entries(folder.parts).map(([name, value]) => [prefix ? `${prefix}/${name}` : name, value]);
  });
  return { state: worst ?? "not-needed", home, workspace, parts: Object.fromEntries(parts), folders: all };
}

/** Trusts exactly the parts that were loaded, and so shown, even if the files have changed since. */
export function grantTrust({ home, folders }: Trust): void {
  try {
    mkdirSync(join(home, "trust"), { recursive: true, mode: 0o700 });
    for (const folder of folders) if (folder.state !== "not-needed") writeFileSync(trustFile(folder), recordOf(folder));
  } catch (error) {
    const remedy = "Make that folder writable, or set PERDURE_HOME to one that is.";
    throw new PerdureError("invalid-home", `Cannot record trust in ${home}: ${messageOf(error)}. ${remedy}`);
  }
}

export function revokeTrust({ folders }: Trust): void {
  for (const folder of folders) rmSync(trustFile(folder), { force: true });
}
