import type { Settings } from "./settings.ts";

/** The settings for a tenant's session. The operator's rules, hooks and limits bind it, and the operator's access is not its. */
export function settingsForTenants(settings: Settings): Settings {
  if (settings.shareWithTenants) return settings;
  const { sandbox } = settings;
  return {
    ...settings,
    mcpServers: undefined,
    sandbox: sandbox && { ...sandbox, addDirs: undefined, credentials: undefined, env: undefined },
  };
}
