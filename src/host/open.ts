import { join } from "node:path";
import { pickOptions } from "../core/options.ts";
import { OPEN_OPTIONS, type OpenOptions, open } from "../runtime/runtime.ts";
import type { StartOptions } from "../runtime/scheduler.ts";
import { perdureHome } from "../settings/home.ts";
import { type AgentChoice, agentSourceOf } from "./agents.ts";
import { Host } from "./host.ts";
import type { HostOptions } from "./options.ts";
import { quotasIn } from "./quotas.ts";
import { tenancy } from "./tenancy.ts";
import { tenantConcurrency } from "./tenant-concurrency.ts";

export interface OpenHostOptions
  extends OpenOptions,
    AgentChoice,
    Pick<HostOptions, "authorize" | "showReasoning" | "onError"> {
  /** Where the default tenant's sessions work. The current directory by default. */
  workspace?: string;
  /** The folder of all other workspaces. `workspaces` in `PERDURE_HOME` by default. */
  workspaces?: string;
}

/** A host for many tenants. After `run`, it runs whatever is due in its store, within their quotas. */
export async function openHost(options: OpenHostOptions) {
  const { store, extensions = [], workspace = process.cwd(), workspaces = join(perdureHome(), "workspaces") } = options;
  const agents = agentSourceOf(options);
  const runtime = await open({
    ...pickOptions<OpenOptions>(options, OPEN_OPTIONS),
    store,
    resolve: agents.resolve,
    extensions: [...tenancy, ...extensions],
  });
  const quotas = quotasIn(runtime.store.documents);
  const { authorize, showReasoning, onError } = options;
  const admit = (tenant: string) => quotas.admit(tenant);
  return {
    host: new Host({ runtime, agents, workspace, workspaces, admit, authorize, showReasoning, onError }),
    quotas,
    async run(concurrency = 1000, onError?: StartOptions["onError"]) {
      runtime.retention?.start({ workspaces }, onError);
      if (concurrency > 0) await runtime.start({ concurrency, ...tenantConcurrency(runtime.store, quotas), onError });
    },
  };
}
