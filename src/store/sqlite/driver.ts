import type { DatabaseSync } from "node:sqlite";
import { messageOf, PerdureError } from "../../core/errors.ts";

export type Driver = typeof DatabaseSync;

/** Node's own SQLite where there is one, and otherwise a package with the same API. */
export async function loadDriver(): Promise<Driver> {
  const builtIn = withoutWarnings(() => process.getBuiltinModule("node:sqlite"));
  if (builtIn) return builtIn.DatabaseSync;
  try {
    // As a module it takes twice as long to load, since Node must then parse its CommonJS dependency for exports.
    const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);
    return require("@photostructure/sqlite").DatabaseSync;
  } catch (cause) {
    throw new PerdureError(
      "store-unavailable",
      `Node ${process.versions.node} has no SQLite, and @photostructure/sqlite did not load: ${messageOf(cause)}. ` +
        "Install Perdure with its optional dependencies, or use Node 22.13 or later.",
      { cause },
    );
  }
}

/** Node 22 announces that its SQLite is experimental, which is nothing that a user can act on. */
function withoutWarnings<T>(load: () => T): T {
  const { emitWarning } = process;
  process.emitWarning = () => {};
  try {
    return load();
  } finally {
    process.emitWarning = emitWarning;
  }
}
