import { PerdureError } from "../core/errors.ts";

/**
 * Fills in `${NAME}` and `${NAME:-default}` from the environment. It is done where a value is used, so that loaded
 * settings hold no secret, and a variable that is missing stops only what needs it.
 */
export function expandVariables(value: string, setting: string, env: NodeJS.ProcessEnv = process.env): string {
  return value.replace(/\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}/g, (_, name: string, fallback?: string) => {
    const found = (Object.hasOwn(env, name) && env[name]) || fallback;
    if (found !== undefined) return found;
    const cause = `The setting "${setting}" needs the environment variable ${name}, which is not set.`;
    throw new PerdureError("invalid-settings", `${cause} Set it, or change the setting.`);
  });
}
