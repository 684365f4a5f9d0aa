import { type Command, Option } from "commander";
import type { Logger } from "../../cluster/worker.ts";
import { PerdureError } from "../../core/errors.ts";
import { loadAgentModule } from "../../host/agent-module.ts";
import { Launcher } from "../../host/launcher.ts";
import { PAUSE_AFTER_MS } from "../../host/stored-session.ts";
import { count, duration, existing, repeatable, type StoreFlags, upTo, withStoreFlags } from "../flags.ts";
import { printJson } from "../output.ts";
import { loadServerModule } from "../server-module.ts";
import { startTelemetry } from "../sessions.ts";
import { stopSignal } from "../signals.ts";
import { storeLocation } from "../with-store.ts";

interface Flags extends StoreFlags {
  agent?: string[];
  temporal?: string;
  queue?: string;
  concurrency?: number;
  grace?: number;
  sweep: boolean;
  moveWorkspaces?: boolean;
  warm?: string[];
  spares?: number;
  pauseAfter?: number;
  port?: number;
  host: string;
  config?: string;
}

const SPARES = 2;

const moving = (flag: string, description: string) => new Option(flag, description).implies({ moveWorkspaces: true });

const log: Logger = (line) => void printJson({ time: new Date().toISOString(), ...line });

export default (command: Command) =>
  withStoreFlags(command)
    .description("Run a cluster worker, on PostgreSQL and Temporal")
    .option("--agent <module>", "an agent, or one version of it (repeatable)", repeatable(existing("file")))
    .option("--temporal <host:port>", "Temporal's address (default: TEMPORAL_ADDRESS, or localhost:7233)")
    .option("--queue <name>", "Temporal's task queue, one for each store (default: perdure)")
    .option("--concurrency <n>", "how many sessions it runs at once (default: 100)", count)
    .option("--grace <duration>", "how long running calls get after SIGTERM (default: 25s)", duration)
    .option("--no-sweep", "leave it to other workers to find the sessions that are due")
    .option("--move-workspaces", "give each coding session a copy of its workspace, saved to PERDURE_OBJECTS")
    .addOption(
      moving("--warm <folder>", "a template to keep copies of, from the start (repeatable)").argParser(
        repeatable(existing("directory")),
      ),
    )
    .addOption(
      moving("--spares <n>", `how many copies of a template are kept ready (default: ${SPARES})`).argParser(upTo(100)),
    )
    .addOption(
      moving("--pause-after <duration>", "how long an idle session keeps its copy (default: 10m)").argParser(duration),
    )
    .option("-p, --port <n>", "serve /healthz and /metrics on this port, or with 0 on any free one", upTo(65_535))
    .option("--host <address>", "the address for those", "127.0.0.1")
    .option("--config <module>", "the module of serve --config, for its credentials and extensions", existing("file"))
    .action(work);

async function work(flags: Flags): Promise<void> {
  const store = storeLocation(flags);
  const { credentials, extensions = [] } = flags.config ? await loadServerModule(flags.config) : {};
  const { startWorker } = await import("../../cluster/worker.ts");
  const { tenancy } = await import("../../host/tenancy.ts");
  const { quotasIn } = await import("../../host/quotas.ts");
  const stopped = stopSignal();
  const workspaces = await warmUp(flags);
  const { temporal, queue, concurrency, sweep, port, host, grace, moveWorkspaces, pauseAfter = PAUSE_AFTER_MS } = flags;
  const modules = await Promise.all(
    (flags.agent ?? []).map(async (path) => ({ ...(await loadAgentModule(path)), path })),
  );
  const worker = await startWorker({
    ...{ store, temporal, queue, concurrency, sweep, credentials, log },
    listen: port === undefined ? undefined : { port, host },
    resolve: new Launcher({ store, modules, moveWorkspaces, pauseAfter }).resolve,
    extensions: [...tenancy, ...extensions],
    perTenant: async (tenant, documents) => (await quotasIn(documents).current(tenant)).concurrency,
  });
  await startTelemetry(worker.runtime);
  await Promise.race([stopped, worker.closed]);
  await worker.close({ grace });
  await workspaces?.close();
}

/** Makes the spare copies. Until they are ready, the worker takes no session. */
async function warmUp({ moveWorkspaces, warm, spares = SPARES }: Flags) {
  if (!moveWorkspaces) return;
  if (!process.env.PERDURE_OBJECTS) {
    const remedy = "Set PERDURE_OBJECTS to s3://bucket/prefix, for every process on this store.";
    throw new PerdureError("invalid-store", `--move-workspaces needs object storage. ${remedy}`);
  }
  const workspaces = (await import("../../host/copies.ts")).copies({ warm, spares });
  await workspaces.warmed();
  return workspaces;
}
