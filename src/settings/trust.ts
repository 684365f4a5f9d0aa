// Each trusted workspace has a file of its own in the home folder, so two processes never lose each other's word.

import { createHash } from "node:crypto";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { messageOf, PerdureError } from "../core/errors.ts";
import { readText } from "./file.ts";
import type { Held } from "./shape.ts";

/** Where a workspace stands. `changed` means that it was trusted with other settings. */
export interface Trust {
  state: "not-needed" | "trusted" | "untrusted" | "changed";
  home: string;
  /** The real path. */
  workspace: string;
  /** The settings that hold only with trust, by name. */
  parts: Held;
}

type Claim = Omit<Trust, "state">;

const digest = (text: string) => createHash("sha256").update(text).digest("hex");
const fileOf = ({ home, workspace }: Claim) => join(home, "trust", `${digest(workspace)}.json`);

function recordOf({ workspace, parts }: Claim): string {
  const sorted = Object.entries(parts).sort(([one], [other]) => (one < other ? -1 : 1));
  return `${JSON.stringify({ workspace, digest: digest(JSON.stringify(sorted)) })}\n`;
}

export function trustOf(claim: Claim): Trust {
  if (Object.keys(claim.parts).length === 0) return { ...claim, state: "not-needed" };
  const stored = readText(fileOf(claim));
  if (stored === undefined) return { ...claim, state: "untrusted" };
  return { ...claim, state: stored === recordOf(claim) ? "trusted" : "changed" };
}

/** Trusts exactly the parts that were loaded, and so shown, even if the files have changed since. */
export function grantTrust(trust: Trust): void {
  const file = fileOf(trust);
  try {
    mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
    writeFileSync(file, recordOf(trust));
  } catch (error) {
    const remedy = "Make that folder writable, or set PERDURE_HOME to one that is.";
    throw new PerdureError("invalid-home", `Cannot record trust in ${trust.home}: ${messageOf(error)}. ${remedy}`);
  }
}

export function revokeTrust(trust: Trust): void {
  rmSync(fileOf(trust), { force: true });
}
