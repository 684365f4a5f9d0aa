// Each trusted workspace has a file of its own in the home folder, so two processes never lose each other's word.

import { createHash } from "node:crypto";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { messageOf, PerdureError } from "../core/errors.ts";
import { readText } from "./file.ts";
import type { Held } from "./shape.ts";

/** Where the settings of one folder stand. `changed` means that it was trusted with other settings. */
export interface FolderTrust {
  state: "not-needed" | "trusted" | "untrusted" | "changed";
  home: string;
  /** The real path. */
  workspace: string;
  /** The settings that hold only with trust, by name. */
  parts: Held;
}

/** Where a workspace stands, with the folders above it in its repository. */
export interface Trust extends FolderTrust {
  folders: FolderTrust[];
}

type Claim = Omit<FolderTrust, "state">;

const digest = (text: string) => createHash("sha256").update(text).digest("hex");
export const trustFile = ({ home, workspace }: Claim) => join(home, "trust", `${digest(workspace)}.json`);

function recordOf({ workspace, parts }: Claim): string {
  const sorted = Object.entries(parts).sort(([one], [other]) => (one < other ? -1 : 1));
  return `${JSON.stringify({ workspace, digest: digest(JSON.stringify(sorted)) })}\n`;
}

export function trustOf(claim: Claim): FolderTrust {
  if (Object.keys(claim.parts).length === 0) return { ...claim, state: "not-needed" };
  const stored = readText(trustFile(claim));
  if (stored === undefined) return { ...claim, state: "untrusted" };
  return { ...claim, state: stored === recordOf(claim) ? "trusted" : "changed" };
}

/** One state for all the folders whose settings apply. A part from a folder above has the way there in its name. */
export function combinedTrust(home: string, workspace: string, all: FolderTrust[]): Trust {
  const folders = all.filter(({ state }) => state !== "not-needed");
  const worst = (["changed", "untrusted", "trusted"] as const).find((one) => all.some(({ state }) => state === one));
  const parts = folders.flatMap((folder) => {
    const way = relative(workspace, folder.workspace);
    return Object.entries(folder.parts).map(([name, value]) => [way ? `${way}/${name}` : name, value]);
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
