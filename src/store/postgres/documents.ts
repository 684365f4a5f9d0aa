import type { Documents } from "../store.ts";
import type { Database } from "./database.ts";

export function postgresDocuments(database: Database): Documents {
  const BY_KEY = "tenant = $1 AND key = $2";
  const get: Documents["get"] = async (tenant, key) =>
    (await database.read<{ value: string }>(`SELECT value FROM perdure.documents WHERE ${BY_KEY}`, tenant, key))[0]
      ?.value;
  return {
    get,
    async swap(tenant, key, expected, value) {
      const changes = async (sql: string, ...values: unknown[]) =>
        (await database.write(`${sql} RETURNING key`, tenant, key, ...values)).length > 0;
      if (expected === undefined) {
        if (value === undefined) return (await get(tenant, key)) === undefined;
        return changes("INSERT INTO perdure.documents VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", value);
      }
      if (value === undefined) return changes(`DELETE FROM perdure.documents WHERE ${BY_KEY} AND value = $3`, expected);
      return changes(`UPDATE perdure.documents SET value = $4 WHERE ${BY_KEY} AND value = $3`, expected, value);
    },
    list: (tenant, prefix) =>
      database.read(
        "SELECT key, value FROM perdure.documents WHERE tenant = $1 AND key LIKE $2 ORDER BY key",
        ...[tenant, `${prefix.replace(/[\\%_]/g, "\\$&")}%`],
      ),
  };
}
