import type { Command } from "commander";
import { messageOf, PerdureError } from "../core/errors.ts";
import { LocalHost, type LocalOptions } from "../host/local-host.ts";
import type { Runtime, Session } from "../index.ts";
import { type StoreFlags, withStoreFlags, withTenantFlag } from "./flags.ts";
import { warn } from "./output.ts";
import { storeLocation } from "./with-store.ts";

/** Opens the store for as long as `use` takes. */
export async function withHost<T>(
  flags: StoreFlags,
  use: (host: LocalHost) => Promise<T>,
  options: Partial<LocalOptions> = {},
) {
  const host = await LocalHost.open({ store: storeLocation(flags), tenant: flags.tenant, chdir: true, ...options });
  const { runtime } = host;
  try {
    await startTelemetry(runtime);
    return await use(host);
  } finally {
    await runtime.close();
  }
}

/** For a command that runs no session. */
export const withRuntime = <T>(flags: StoreFlags, use: (runtime: Runtime, store: string) => Promise<T>) =>
  withHost(flags, ({ runtime }) => use(runtime, storeLocation(flags)));

/** Starts telemetry if an `OTEL_` variable is set. It may be meant for another program, so errors only warn. */
export async function startTelemetry(runtime: Runtime): Promise<void> {
  if (!Object.keys(process.env).some((name) => name.startsWith("OTEL_"))) return;
  const { telemetry } = await import("../observe/telemetry/exporter.ts");
  try {
    telemetry(runtime, { onError: ({ message }) => warn(message) });
  } catch (error) {
    warn(`No telemetry is sent. ${messageOf(error)}`);
  }
}

/** Attaches to a session that exists, to read it or to write to its inbox. To run it, see `resumeSession`. */
export function withSession<T>(
  name: string,
  flags: StoreFlags,
  use: (session: Session, runtime: Runtime) => Promise<T>,
): Promise<T> {
  return withHost(flags, (host) => use(host.attach(name), host.runtime));
}

/** The session that `--continue` selects. */
export async function latestSession(host: Pick<LocalHost, "list">, workspace: string): Promise<string> {
  const [latest] = (await host.list({ workspace, limit: 1 })).sessions;
  if (latest) return latest.session;
  throw new PerdureError("no-session", `No session has run in ${workspace}. Leave out --continue to start one.`);
}

/** The `seq` of a session's last event. */
export async function lastSeqOf(session: Pick<Session, "events">): Promise<number> {
  for await (const { seq } of session.events({ last: 1 })) return seq;
  return 0;
}

/** Defines a command whose first argument is a session. */
export function sessionCommand(command: Command, description: string): Command {
  return withTenantFlag(withStoreFlags(command.description(description).argument("<session>")));
}
