import type { Command } from "commander";
import type { Logger } from "../../cluster/worker.ts";
import type { MovingWorkspaces } from "../../cluster/workspaces.ts";
import { PerdureError } from "../../core/errors.ts";
import { asAgent, type Resolve } from "../../runtime/agents.ts";
import { loadSettings, perdureHome } from "../../settings/load.ts";
import { loadAgentModule } from "../agent-module.ts";
import { count, duration, each, existing, type StoreFlags, upTo, withStoreFlags } from "../flags.ts";
import { type Host, LAUNCH, type Launch, launchAgent, relaunch } from "../launch.ts";
import { printJson } from "../output.ts";
import { loadServerModule } from "../server-module.ts";
import { startTelemetry } from "../sessions.ts";
import { stopSignal } from "../stop-signal.ts";
import { storeLocation } from "../with-store.ts";

interface Flags extends StoreFlags {
  agent?: string[];
  temporal?: string;
  queue?: string;
  concurrency?: number;
  grace?: number;
  sweep: boolean;
  moveWorkspaces?: boolean;
  port?: number;
  host: string;
  config?: string;
}

const log: Logger = (line) => void printJson({ time: new Date().toISOString(), ...line });

export default (command: Command) =>
  withStoreFlags(command)
    .description("Advance the sessions of a PostgreSQL store, as Temporal hands them out")
    .option("--agent <module>", "an agent, or one version of it (repeatable)", each(existing("file")))
    .option("--temporal <host:port>", "Temporal's address (default: TEMPORAL_ADDRESS, or localhost:7233)")
    .option("--queue <name>", "Temporal's task queue, one for each store (default: perdure)")
    .option("--concurrency <n>", "how many sessions it runs at once (default: 100)", count)
    .option("--grace <duration>", "how long running calls get after SIGTERM (default: 25s)", duration)
    .option("--no-sweep", "leave it to other workers to find the sessions that are due")
    .option("--move-workspaces", "give each coding session a copy of its workspace, saved to PERDURE_OBJECTS")
    .option("-p, --port <n>", "serve /healthz and /metrics on this port, or with 0 on any free one", upTo(65_535))
    .option("--host <address>", "the address for those", "127.0.0.1")
    .option("--config <module>", "the module of serve --config, for its credentials and extensions", existing("file"))
    .action(work);

async function work(flags: Flags): Promise<void> {
  const store = storeLocation(flags);
  const { credentials, extensions = [] } = flags.config ? await loadServerModule(flags.config) : {};
  const { startWorker } = await import("../../cluster/worker.ts");
  const { tenancy } = await import("../../server/tenancy.ts");
  const { quotasIn } = await import("../../server/quotas.ts");
  const workspaces = flags.moveWorkspaces ? await movingWorkspaces() : undefined;
  const stopped = stopSignal();
  const { temporal, queue, concurrency, sweep, port, host, grace } = flags;
  const worker = await startWorker({
    ...{ store, temporal, queue, concurrency, sweep, credentials, log },
    listen: port === undefined ? undefined : { port, host },
    resolve: await resolverAmong(flags.agent ?? [], { store }, workspaces),
    extensions: [...tenancy, ...extensions, ...(workspaces ? [workspaces.extension] : [])],
    perTenant: async (tenant, documents) => (await quotasIn(documents).current(tenant)).concurrency,
  });
  await startTelemetry(worker.runtime);
  await Promise.race([stopped, worker.closed]);
  await worker.close({ grace }).finally(() => workspaces?.close());
}

async function movingWorkspaces(): Promise<MovingWorkspaces> {
  const place = process.env.PERDURE_OBJECTS;
  if (!place) {
    const remedy = "Set PERDURE_OBJECTS to s3://bucket/prefix, for every process on this store.";
    throw new PerdureError("invalid-store", `--move-workspaces needs object storage. ${remedy}`);
  }
  const { Bucket } = await import("../../store/bucket.ts");
  const { MovingWorkspaces } = await import("../../cluster/workspaces.ts");
  const { confinementOf } = await import("../../coding/confinement.ts");
  const { hiddenIn } = await import("../../coding/history/hidden.ts");
  const home = perdureHome();
  const denied = (workspace: string) => {
    const { settings } = loadSettings({ workspace, home });
    const { denyRead } = confinementOf({ workspace, home, settings, permissions: settings.permissions ?? {} }).policy;
    return hiddenIn({ workspace, denyRead });
  };
  return new MovingWorkspaces({ bucket: new Bucket(place), home, hiddenIn: denied });
}

/** Builds an agent as its session remembers, but from the worker's own module if one has the name and version. */
async function resolverAmong(paths: string[], host: Host, workspaces?: MovingWorkspaces): Promise<Resolve> {
  const modules = await Promise.all(paths.map(async (path) => ({ path, ...asAgent(await loadAgentModule(path)) })));
  return async (session) => {
    const { name, agent, version, model, recall } = session;
    const fits = (module: { version?: string }) => module.version === version || (version ?? model) === undefined;
    const own = modules.findLast((module) => module.name === agent && fits(module));
    const launch = relaunch({ session: name, agent, model, launch: recall<Launch>(LAUNCH) }, { agent: own?.path });
    // A module decides for itself where its tools work.
    if (workspaces && launch.cwd && !launch.agent) launch.cwd = await workspaces.enter(session, launch.cwd);
    return (await launchAgent(launch, host)).agent;
  };
}
