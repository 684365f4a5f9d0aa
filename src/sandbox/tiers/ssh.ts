import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import type { SandboxPolicy, Tier } from "../sandbox.ts";
import { tierProgram } from "./inside.ts";
import { INNER_PROGRAMS, type Launcher } from "./launch.ts";

/** What the relay is sent before any message. */
export interface RelayPayload {
  /** Its `directory` is only a name, for a folder in the remote user's cache. */
  policy: SandboxPolicy;
  authority?: string;
  relay: string;
  /** The text of each program, by file name. */
  programs: Record<string, string>;
}

/** Reads one payload of a given length and runs the relay in it, so that nothing has to be installed beforehand. */
const BOOTSTRAP = `
const bytes = Buffer.alloc(Number(process.argv[1]));
for (let at = 0; at < bytes.length; ) at += fs.readSync(0, bytes, at, bytes.length - at) || process.exit(1);
const payload = JSON.parse(bytes);
new Function("require", "payload", payload.relay)(require, payload);`.replaceAll("\n", " ");

/** A sandbox on another machine. A relay there builds a bubblewrap sandbox from the same policy. */
export function ssh(tier: Extract<Tier, { kind: "ssh" }>): Launcher {
  return async (policy, programs) => {
    const program = tierProgram("ssh", policy, "Install OpenSSH's client.");
    const source = (name: string) => readFileSync(join(programs.folder, name), "utf8");
    const payload: RelayPayload = {
      policy: { ...policy, directory: basename(policy.directory) },
      authority: policy.egress?.caFile && readFileSync(policy.egress.caFile, "utf8"),
      relay: source("relay.entry.cjs"),
      programs: Object.fromEntries(INNER_PROGRAMS.map((name) => [name, source(name)])),
    };
    const preamble = JSON.stringify(payload);
    const options = [
      "BatchMode=yes",
      "ForwardAgent=no",
      "ForwardX11=no",
      "ClearAllForwardings=yes",
      "ConnectTimeout=15",
    ];
    const command = `node -e '${BOOTSTRAP}' ${Buffer.byteLength(preamble)}`;
    return {
      program,
      args: ["-T", ...options.flatMap((option) => ["-o", option]), ...(tier.arguments ?? []), "--", tier.host, command],
      environment: process.env,
      preamble,
      remedy: () =>
        `Check that \`ssh ${tier.host} node --version\` works with no password, and that bubblewrap is there.`,
    };
  };
}
