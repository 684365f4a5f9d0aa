// Runs on the remote machine, outside the sandbox. To the owner it looks like a supervisor: it keeps a real one, and passes
// each request on. The layout is planned here, since only here are the files.

import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { PerdureError } from "../../core/errors.ts";
import { findProgram } from "../layout/machine.ts";
import type { OwnerMethods, SupervisorMethods } from "../protocol/methods.ts";
import { type Params, Peer } from "../protocol/peer.ts";
import { Supervision } from "../supervision.ts";
import { bubblewrap } from "./bubblewrap.ts";
import type { RelayPayload } from "./ssh.ts";

declare const payload: RelayPayload;

const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "perdure");
const directory = join(cache, payload.policy.directory);
const folder = join(directory, "programs");
const policy = {
  ...payload.policy,
  directory,
  protectedPaths: [...(payload.policy.protectedPaths ?? []), cache],
  egress: payload.policy.egress && { socket: "", caFile: payload.authority && join(folder, "authority.pem") },
};

async function launch() {
  const ripgrep = findProgram("rg", [policy.workspace]);
  if (!ripgrep) throw new PerdureError("sandbox-unavailable", "The remote machine has no rg. Install ripgrep there.");
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const files = { ...payload.programs, "authority.pem": payload.authority ?? "" };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return bubblewrap(policy, { folder, ripgrep });
}

const supervision = new Supervision(policy, launch, {
  onOutput: (name, text) => owner.congested || owner.notify("output", { name, text }),
  onNotice: (notice) => owner.notify("notice", notice),
  tunnels: {
    openTunnel: (params) => owner.request("openTunnel", params),
    writeTunnel: (params) => owner.request("writeTunnel", params),
    endTunnel: (params) => owner.request("endTunnel", params),
    closeTunnel: (params) => owner.request("closeTunnel", params),
  },
});

/** Requests that may change the workspace, or that only the mounts confine, get the same checks as in a local sandbox. */
function pass<M extends keyof SupervisorMethods>(method: M) {
  return async (params: Params<SupervisorMethods[M]>) => {
    const connection = await supervision.connect({ check: ["start", "type", "ripgrep"].includes(method) });
    if (["start", "type", "write"].includes(method)) supervision.willChange();
    return connection.request(method, params);
  };
}

async function end(): Promise<void> {
  await supervision.close();
  rmSync(folder, { recursive: true, force: true });
  process.stdout.write("", () => process.exit(0));
}

const owner: Peer<OwnerMethods, SupervisorMethods> = new Peer<OwnerMethods, SupervisorMethods>(
  process.stdin,
  process.stdout,
  {
    setUp: async () => void (await supervision.connect()),
    ping: () => {},
    start: pass("start"),
    wait: (params) => pass("wait")(params).finally(() => supervision.review({ search: false })),
    type: pass("type"),
    abort: pass("abort"),
    receipt: pass("receipt"),
    save: pass("save"),
    listening: pass("listening"),
    setGit: pass("setGit"),
    rawOutput: pass("rawOutput"),
    mask: pass("mask"),
    remove: pass("remove"),
    discard: pass("discard"),
    ripgrep: pass("ripgrep"),
    stat: pass("stat"),
    read: pass("read"),
    write: pass("write"),
    openTunnel: pass("openTunnel"),
    writeTunnel: pass("writeTunnel"),
    endTunnel: pass("endTunnel"),
    closeTunnel: pass("closeTunnel"),
  },
  end,
);

process.stdin.on("close", end);
for (const signal of ["SIGTERM", "SIGHUP"]) process.on(signal, end);
