import type { Documents } from "../store.ts";
import type { SqliteConnection } from "./connection.ts";

export function sqliteDocuments(connection: SqliteConnection): Documents {
  const current = (tenant: string, key: string) =>
    connection.get<{ value: string }>("SELECT value FROM documents WHERE tenant = ? AND key = ?", tenant, key)?.value;
  return {
    get: (tenant, key) => connection.attempt(() => current(tenant, key)),
    swap: (tenant, key, expected, value) =>
      connection.write(() => {
        if (current(tenant, key) !== expected) return false;
        if (value === undefined) connection.run("DELETE FROM documents WHERE tenant = ? AND key = ?", tenant, key);
        else connection.run("REPLACE INTO documents VALUES (?, ?, ?)", tenant, key, value);
        return true;
      }),
    list: (tenant, prefix) =>
      connection.attempt(() =>
        connection
          // No UTF-8 holds the byte 0xff, so every key with the prefix sorts below this bound.
          .all<{ key: string; value: string }>(
            "SELECT key, value FROM documents WHERE tenant = ? AND key >= ? AND key < ? || x'ff' ORDER BY key",
            ...[tenant, prefix, prefix],
          )
          .map((row) => ({ ...row })),
      ),
  };
}
