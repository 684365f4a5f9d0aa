import { spawn } from "node:child_process";
import { once } from "node:events";
import { join, resolve } from "node:path";
import type { Command } from "commander";
import { isRoot, startCluster } from "../../cluster/local.ts";
import { perdureHome } from "../../settings/home.ts";
import { EXIT } from "../exit.ts";
import { existing, repeatable, upTo } from "../flags.ts";
import { inform, print, printJson, warn } from "../output.ts";
import { stopSignal } from "../signals.ts";

interface Flags {
  dir?: string;
  workers: number;
  agent?: string[];
  json?: boolean;
}

export default (command: Command) =>
  command
    .description("Run PostgreSQL, Temporal and workers locally, installing them if needed")
    .option("--dir <folder>", "where the data is kept (default: cluster in PERDURE_HOME; as root, /var/lib/perdure)")
    .option("--workers <n>", "how many workers to start", upTo(64), 2)
    .option(
      "--agent <module>",
      "an agent for the workers, or one version of it (repeatable)",
      repeatable(existing("file")),
    )
    .option("--json", "print JSON")
    .action(runCluster);

async function runCluster({ dir, workers: count, agent: modules = [], json }: Flags): Promise<void> {
  if (count > 0) await (await import("../../cluster/temporal.ts")).loadTemporal();
  const stopped = stopSignal();
  const folder = resolve(dir ?? (isRoot() ? "/var/lib/perdure" : join(perdureHome(), "cluster")));
  const { postgres, temporal, stop } = await startCluster(folder, inform);
  const settings = { PERDURE_STORE: postgres.url, TEMPORAL_ADDRESS: temporal.address };
  // The user's own TEMPORAL_* settings are for another server.
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("TEMPORAL_"));
  const env = { ...Object.fromEntries(inherited), ...settings, TEMPORAL_CONFIG_FILE: join(folder, "none.toml") };
  const args = [process.argv[1] ?? "", "worker", ...modules.flatMap((module) => ["--agent", module])];
  // Detached, so that each gets Ctrl+C only once, forwarded from here.
  const workers = Array.from({ length: count }, () =>
    spawn(process.execPath, args, { env, stdio: ["ignore", 2, 2], detached: true }),
  );
  const endings = workers.map((worker) => once(worker, "exit"));
  const drain = () => {
    for (const worker of workers) worker.kill("SIGTERM");
  };
  process.once("exit", drain).once("SIGHUP", () => process.exit(EXIT.terminated));
  try {
    if (json) await printJson({ type: "cluster", store: postgres.url, temporal: temporal.address, folder });
    else {
      inform(`The cluster is up, with its data in ${folder}. Ctrl+C stops it. To use it from another shell:`);
      for (const [name, value] of Object.entries(settings)) await print(`export ${name}=${value}`);
      inform("perdure serve --no-run");
    }
    if (Array.isArray(await Promise.race([stopped, ...(count ? [Promise.all(endings)] : [])]))) {
      warn("Every worker has ended, so the cluster stops too.");
      process.exitCode = EXIT.failed;
    }
  } finally {
    drain();
    await Promise.all(endings);
    await stop();
  }
}
