import pg from "pg";
import { milliseconds } from "../../core/duration.ts";
import { messageOf, PerdureError } from "../../core/errors.ts";

export interface Settings {
  url: string;
  /** Where to listen for notifications, which a pooler does not pass on. */
  listenUrl: string;
  connections: number;
  /** How long a dead owner keeps its sessions, in milliseconds. */
  lease: number;
}

/** The standard libpq TLS settings. Each can also come from a variable, such as `PGSSLMODE`. */
const TLS = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

/** Reads a `postgres://` URL. No message repeats it, since it may hold a password. */
export function settingsOf(location: string): Settings {
  const [base, ...query] = location.split("?");
  const parameters = new URLSearchParams(query.join("?"));
  const url = () => `${base}?${parameters}`;
  try {
    applyLibpqTls(parameters);
    const connections = Number(parameters.get("connections") ?? 10);
    if (!Number.isInteger(connections) || connections < 1) throw new Error("connections must be 1 or more");
    const lease = milliseconds(parameters.get("lease") ?? "20s");
    if (lease < 500 || lease > 3_600_000) throw new Error("lease must be from 500ms to 1h");
    const settings = { url: url(), connections, lease };
    // Parses the URL and reads the certificates that it names.
    new pg.Client({ connectionString: settings.url });
    for (const name of ["host", "port"]) {
      const direct = parameters.get(`listen_${name}`);
      if (direct) parameters.set(name, direct);
    }
    return { ...settings, listenUrl: url() };
  } catch (cause) {
    const remedy = "Its form is postgres://user:password@host:5432/database, with special characters percent-encoded.";
    throw new PerdureError("invalid-store", `The store's URL cannot be used: ${messageOf(cause)}. ${remedy}`);
  }
}

function applyLibpqTls(parameters: URLSearchParams): void {
  for (const name of TLS) {
    const value = process.env[`PG${name.toUpperCase()}`];
    if (value && !parameters.has(name)) parameters.set(name, value);
  }
  if (parameters.get("sslrootcert") === "system") {
    parameters.delete("sslrootcert");
    parameters.set("sslmode", "verify-full");
  }
  // Without this, `pg` reads the modes differently from libpq, and warns that this will change.
  if (parameters.get("sslmode") !== "no-verify") parameters.set("uselibpqcompat", "true");
}
