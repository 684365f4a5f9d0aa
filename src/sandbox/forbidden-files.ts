import type { SupervisorConnection } from "./connection.ts";
import type { Layout } from "./layout/layout.ts";
import { entriesOf, inspect } from "./layout/machine.ts";
import { realPath } from "./protocol/file-rules.ts";

/** Saves and removes the files that a command created against a write rule. Any that remain are locked and reported later. */
export async function removeForbidden(
  connection: SupervisorConnection,
  layout: Layout,
  save: (path: string) => Promise<boolean>,
): Promise<string[]> {
  const removed: string[] = [];
  const remove = async (path: string) => {
    if (inspect(path)?.isDirectory() && realPath(path) === path)
      for (const entry of entriesOf(path)) await remove(entry);
    else if (!(await save(path))) return;
    await connection.request("remove", { path });
  };
  for (const path of await layout.madeDespiteRules()) {
    await remove(path).catch(() => {});
    if (!inspect(path)) removed.push(path);
  }
  return removed;
}
