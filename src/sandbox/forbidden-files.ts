import type { Connection } from "./connection.ts";
import type { Layout } from "./layout/layout.ts";
import { entriesOf, inspect } from "./layout/machine.ts";
import { realPath } from "./protocol/file-rules.ts";

/** Removes what a command made against a rule, each file once it is saved. What stays is locked and named as before. */
export async function removeForbidden(
  connection: Connection,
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
