import { loadSettings } from "../settings/load.ts";
import { grantTrust, revokeTrust, type Trust } from "../settings/trust.ts";

/** Grants trust, and revokes it if the settings then fail to load: `.mcp.json` is parsed only once trusted. */
export function trustIfValid(trust: Trust): Trust {
  grantTrust(trust);
  try {
    return loadSettings({ workspace: trust.workspace }).trust;
  } catch (error) {
    revokeTrust(trust);
    throw error;
  }
}
