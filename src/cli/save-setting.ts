import { editSettings } from "../settings/edit.ts";
import { perdureHome } from "../settings/home.ts";
import { settingsFileIn } from "../settings/locations.ts";

export const settingsFile = () => settingsFileIn(perdureHome());

/** Sets one value in the user's settings, keeping their comments. An index of -1 adds to a list. */
export function saveSetting(path: (string | number)[], value: unknown): void {
  editSettings(settingsFile(), path, () => value);
}
