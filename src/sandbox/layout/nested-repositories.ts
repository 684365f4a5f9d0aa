import { dirname, join } from "node:path";
import type { Layout } from "./layout.ts";
import { entriesOf, inspect } from "./machine.ts";
import { walk } from "./walk.ts";

/** The search goes shallowest first, and gives up on the depths of a huge workspace. */
const SEARCH_MS = 2000;

/** Repositories whose config or hooks no guard covers, and which were made or changed since the given time. */
export async function newRepositories(layout: Layout, since: number): Promise<string[]> {
  const deadline = Date.now() + SEARCH_MS;
  const guarded = new Set(layout.areas.filter(({ access }) => access !== "write").map(({ path }) => path));
  const isNew = (path: string) => !guarded.has(path) && (inspect(path)?.ctimeMs ?? 0) >= since;
  const hasNewSettings = (data: string) => {
    const hooks = join(data, "hooks");
    const settings = [join(data, "config"), join(data, "commondir"), hooks];
    return [...settings, ...(guarded.has(hooks) ? [] : entriesOf(hooks))].some(isNew);
  };
  const found = new Set<string>();
  for (const root of layout.roots) {
    await walk(root, (path, entry) => {
      const folder = dirname(path);
      if (entry.name === ".git") {
        if (entry.isDirectory() ? hasNewSettings(path) : isNew(path)) found.add(folder);
        return false;
      }
      // Git takes any folder with these for a bare repository.
      const isBare = entry.name === "HEAD" && inspect(join(folder, "refs")) && inspect(join(folder, "objects"));
      if (isBare && hasNewSettings(folder)) found.add(folder);
      return !guarded.has(path) && Date.now() < deadline;
    });
  }
  return [...found];
}
