import { codeOf } from "../core/errors.ts";
import { perdureHome } from "./home.ts";
import { loadSettings } from "./load.ts";

/** The user's `retention` setting. It covers the whole store, so a workspace cannot change it. */
export function userRetention(): number | undefined {
  const home = perdureHome();
  try {
    return loadSettings({ workspace: home, home }).settings.retention;
  } catch (error) {
    // Nothing is deleted while the file is invalid. The first session reports the error.
    if (codeOf(error) === "invalid-settings") return undefined;
    throw error;
  }
}
