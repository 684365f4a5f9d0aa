import { loadSettings } from "../settings/load.ts";
import { grantTrust, revokeTrust, type Trust } from "../settings/trust.ts";

/** Grants trust, unless the settings then fail to load: `.mcp.json` is only parsed once trusted, and would stop every command. */
export function trustIfValid(trust: Trust): Trust {
  grantTrust(trust);
  try {
    return loadSettings({ workspace: trust.workspace }).trust;
  } catch (error) {
    revokeTrust(trust);
    throw error;
  }
}
