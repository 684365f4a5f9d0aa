import type { Command } from "commander";
import { loadSettings } from "../../settings/load.ts";
import { revokeTrust, type Trust } from "../../settings/trust.ts";
import { withWorkspaceFlag } from "../flags.ts";
import { print, printable, printJson } from "../output.ts";
import { trustIfValid } from "../trust.ts";

interface Flags {
  cwd?: string;
  show?: boolean;
  revoke?: boolean;
  json?: boolean;
}

const SUMMARIES: Record<Trust["state"], string> = {
  "not-needed": "has no settings that need trust.",
  trusted: "is trusted with these settings. If they change, it needs trust again.",
  untrusted: "is not trusted, so these settings are ignored. To use them, run: perdure trust",
  changed: "was trusted with other settings, so these are ignored. To use them, run: perdure trust",
};

export default (command: Command) =>
  withWorkspaceFlag(command)
    .description("Let this workspace's settings loosen policy and start programs")
    .option("--show", "only list the settings that need trust")
    .option("--revoke", "revoke trust")
    .option("--json", "print JSON")
    .action(async (flags: Flags) => {
      const { state, workspace, parts } = updateTrust(flags);
      if (flags.json) return printJson({ workspace, state, parts });
      const lines = Object.entries(parts).map(([name, value]) => `  ${name}: ${shown(name, value)}`);
      await print(printable([`${workspace} ${SUMMARIES[state]}`, ...lines].join("\n")));
    });

function updateTrust({ cwd, show, revoke }: Flags): Trust {
  const load = () => loadSettings({ workspace: cwd }).trust;
  const trust = load();
  if (show) return trust;
  if (!revoke) return trust.state === "not-needed" ? trust : trustIfValid(trust);
  revokeTrust(trust);
  return load();
}

const shown = (name: string, value: unknown) =>
  name.endsWith(".mcp.json") ? String(value).trim().replaceAll("\n", "\n    ") : JSON.stringify(value);
