import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import type { NativeConnection } from "@temporalio/worker";
import { messageOf, PerdureError } from "../core/errors.ts";
import type { SessionKey } from "../store/store.ts";
import type { Logger } from "./worker.ts";

/** The workflow is bundled with this version's runtime, which a worker must match. */
const PACKAGES = ["activity@1.28", "client@1.28", "envconfig@1", "worker@1.28"].map((name) => `@temporalio/${name}`);
const CALL_TIMEOUT_MS = 5000;

export interface Temporal {
  activity: typeof import("@temporalio/activity");
  client: typeof import("@temporalio/client");
  envconfig: typeof import("@temporalio/envconfig");
  worker: typeof import("@temporalio/worker");
}

interface TemporalConnection {
  connection: NativeConnection;
  namespace: string;
  address: string;
  /** Rejects if Temporal cannot be reached. */
  check(): Promise<unknown>;
  /** Returns a function that signals a session's workflow, starting it if need be. */
  waker(queue: string, heartbeat: number): (session: SessionKey, requestId: string) => Promise<unknown>;
}

export async function loadTemporal(): Promise<Temporal> {
  try {
    return {
      activity: await import("@temporalio/activity"),
      client: await import("@temporalio/client"),
      envconfig: await import("@temporalio/envconfig"),
      worker: await import("@temporalio/worker"),
    };
  } catch (cause) {
    if (Object(cause).code !== "ERR_MODULE_NOT_FOUND") throw cause;
    const remedy = `Install them beside perdure: npm install ${PACKAGES.join(" ")}`;
    throw new PerdureError("temporal-missing", `A worker needs Temporal's packages. ${remedy}`, { cause });
  }
}

/** The build puts it in dist/programs, and this code lands one or two folders below dist. */
export function workflowBundle(): string {
  const places = ["../programs", "../../programs"].map((up) => new URL(`${up}/workflow.js`, import.meta.url));
  const found = places.find((place) => existsSync(place));
  if (found) return fileURLToPath(found);
  throw new PerdureError("temporal-missing", "This build lacks the worker's workflow. Run: npm run build");
}

let listening: Logger | undefined;

/** Temporal has one runtime in a process, which would otherwise log as text and answer signals itself. */
function installRuntime({ Runtime, DefaultLogger }: Temporal["worker"], log: Logger): void {
  const first = !listening;
  listening = log;
  if (!first) return;
  const logger = new DefaultLogger("ERROR", ({ message }) =>
    listening?.({ level: "warn", event: "temporal", message }),
  );
  try {
    Runtime.install({ logger, shutdownSignals: [], telemetryOptions: { logging: { filter: "off", forward: {} } } });
  } catch {
    // The host program uses Temporal too, so its settings are kept.
  }
}

/** Connects as Temporal's own command does: by the `TEMPORAL_*` variables, and its file of profiles. */
export async function connect(temporal: Temporal, given: string | undefined, log: Logger): Promise<TemporalConnection> {
  installRuntime(temporal.worker, log);
  let address = given ?? "its configured address";
  try {
    const { connectionOptions, namespace = "default" } = temporal.envconfig.loadClientConnectConfig();
    address = given ?? connectionOptions.address ?? "localhost:7233";
    const connection = await temporal.worker.NativeConnection.connect({ ...connectionOptions, address });
    const call = <T>(request: (service: typeof connection.workflowService) => Promise<T>) =>
      connection.withDeadline(Date.now() + CALL_TIMEOUT_MS, () => request(connection.workflowService));
    const check = () => call((service) => service.describeNamespace({ namespace }));
    await check().catch(async (error) => {
      await connection.close();
      throw error;
    });
    const payload = (value: unknown) => temporal.client.defaultPayloadConverter.toPayload(value);
    /** Sent as a raw request, since the client's method would not let several workers share one request id. */
    const waker =
      (queue: string, heartbeat: number) =>
      ({ tenant, id }: SessionKey, requestId: string) =>
        call((service) =>
          service.signalWithStartWorkflowExecution({
            namespace,
            requestId,
            workflowId: `perdure-${id}`,
            workflowType: { name: "session" },
            taskQueue: { name: queue },
            input: { payloads: [payload({ tenant, id }), payload(heartbeat)] },
            signalName: "wake",
          }),
        );
    return { connection, namespace, address, check, waker };
  } catch (cause) {
    throw new PerdureError("temporal-unreachable", `Cannot use Temporal at ${address}: ${explain(cause)}`, { cause });
  }
}

/** Temporal's native core reports an error as a dump of nested structures, of which only the innermost is useful. */
function explain(cause: unknown): string {
  const text = messageOf(cause);
  const inner = /Connection refused|(?<=message: ").*?(?=")|InvalidCertificate\(\w+|AlertReceived\(\w+/.exec(text)?.[0];
  const reason = (inner ?? text).replace("(", ": ").replace(/\.$/, "");
  if (/Unauthenticated|PermissionDenied|UNAUTHENTICATED|PERMISSION_DENIED|valid authentication/.test(text)) {
    return `${reason}. Check TEMPORAL_API_KEY and TEMPORAL_NAMESPACE.`;
  }
  if (/certificate|tls/i.test(text)) return `${reason}. Check the TEMPORAL_TLS_* variables.`;
  return `${reason}. Check TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE and TEMPORAL_TLS, or start a local one with: perdure cluster`;
}
