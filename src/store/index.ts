import { PerdureError } from "../core/errors.ts";
import type { Store } from "./store.ts";

/** Opens the store at a path, at a `postgres://` URL or in `":memory:"`, creating it if need be. */
export async function openStore(location: string): Promise<Store> {
  const scheme = /^([a-z][a-z0-9+.-]+):\/\//i.exec(location)?.[1]?.toLowerCase();
  if (scheme === "postgres" || scheme === "postgresql") {
    const { openPostgresStore } = await import("./postgres/postgres-store.ts");
    const place = process.env.PERDURE_OBJECTS;
    const bucket = place ? new (await import("./bucket.ts")).Bucket(place) : undefined;
    await bucket?.checkCredentials();
    const store = await openPostgresStore(location, { objects: bucket?.blobs });
    return Object.assign(store, { attachments: bucket?.attachments });
  }
  if (scheme || !location.trim()) {
    const cause = scheme ? `There is no store for ${scheme}:// URLs` : "The store's location is empty";
    throw new PerdureError("invalid-store", `${cause}. Give a file's path, ":memory:" or a postgres:// URL.`);
  }
  const { openSqliteStore } = await import("./sqlite/sqlite-store.ts");
  return openSqliteStore(location);
}
