import type { Settings } from "./settings.ts";

/** A tenant's session keeps the operator's rules, hooks and limits, but gets none of the operator's access. */
export function settingsForTenants(settings: Settings): Settings {
  if (settings.shareWithTenants) return settings;
  const { sandbox } = settings;
  return {
    ...settings,
    mcpServers: undefined,
    sandbox: sandbox && { ...sandbox, addDirs: undefined, credentials: undefined, env: undefined },
  };
}
