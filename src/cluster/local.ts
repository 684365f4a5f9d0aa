import { type ChildProcess, execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, rmSync, symlinkSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { messageOf, PerdureError } from "../core/errors.ts";
import { findPostgres, freePort, type LocalPostgres, startPostgres } from "./local-postgres.ts";

const run = promisify(execFile);
const START_MS = 60_000;

/** Each program, with its package on conda-forge. */
const PACKAGES = { postgres: "postgresql", temporal: "temporalio-cli", weed: "seaweedfs" };

export interface LocalTemporal {
  address: string;
  /** Kills it, and starts it again on the same port and data once `meanwhile` has settled. */
  restart(meanwhile?: () => Promise<unknown>): Promise<void>;
  stop(): Promise<void>;
}

export interface LocalCluster {
  postgres: LocalPostgres;
  temporal: LocalTemporal;
  stop(): Promise<void>;
}

/** Root's own folders are unreadable to the user that PostgreSQL runs as. */
export const isRoot = () => process.getuid?.() === 0;

const onPath = (name: string) => (process.env.PATH ?? "").split(delimiter).some((at) => existsSync(join(at, name)));

/** Makes sure that a program is on this process's path. One that is missing is installed from conda-forge, to a cache. */
export async function provide(program: keyof typeof PACKAGES, onInstall?: (what: string) => void): Promise<void> {
  const has = () => (program === "postgres" ? findPostgres() : onPath(program));
  if (has()) return;
  const cache = isRoot() ? "/var/cache" : process.env.XDG_CACHE_HOME || join(homedir(), ".cache");
  const prefix = join(cache, "perdure", PACKAGES[program]);
  process.env.PATH += delimiter + join(prefix, "bin");
  if (has()) return;
  const refuse = (reason: string) =>
    new PerdureError("program-missing", `${program} was not found, and ${reason}. Install it, and put it on PATH.`);
  const installer = ["micromamba", "mamba", "conda"].find(onPath);
  if (!installer) throw refuse("there is no micromamba, mamba or conda to install it with");
  onInstall?.(`Installing ${PACKAGES[program]} from conda-forge into ${prefix}`);
  // A symlink marks the install as complete, so neither an interrupted install nor two at once leave half a program.
  const own = `${prefix}-${randomUUID()}`;
  try {
    await run(installer, ["create", "-y", "-q", "-p", own, "-c", "conda-forge", PACKAGES[program]]);
    symlinkSync(own, prefix);
  } catch (error) {
    rmSync(own, { recursive: true, force: true });
    if (!has()) throw refuse(`${installer} could not install it: ${messageOf(error).trim().split("\n").at(-1)}`);
  }
}

/** Starts real servers on loopback, with their data in `folder`. They end when this process does. */
export async function startCluster(folder: string, onInstall?: (what: string) => void): Promise<LocalCluster> {
  await provide("postgres", onInstall);
  await provide("temporal", onInstall);
  mkdirSync(folder, { recursive: true });
  const postgres = await startPostgres({ folder: join(folder, "postgres"), settings: { max_connections: "300" } });
  const temporal = await startTemporal(join(folder, "temporal")).catch(async (error) => {
    await postgres.stop();
    throw error;
  });
  return { postgres, temporal, stop: async () => void (await Promise.all([temporal.stop(), postgres.stop()])) };
}

async function startTemporal(folder: string): Promise<LocalTemporal> {
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const port = await freePort();
  const address = `127.0.0.1:${port}`;
  let server = await launch(folder, port);
  const stop = async () => void (server.kill("SIGKILL") && (await once(server, "exit")));
  return {
    address,
    stop,
    async restart(meanwhile) {
      await stop();
      await meanwhile?.();
      server = await launch(folder, port);
    },
  };
}

async function launch(folder: string, port: number): Promise<ChildProcess> {
  // The user's own TEMPORAL_* settings are for another server.
  const env = { PATH: process.env.PATH, HOME: folder };
  const flags = ["--headless", "--ip=127.0.0.1", `--port=${port}`, "--db-filename=temporal.db", "--log-level=error"];
  const server = spawn("temporal", ["server", "start-dev", ...flags, "--sqlite-pragma=journal_mode=WAL"], {
    cwd: folder,
    env,
    stdio: ["ignore", "ignore", "pipe"],
  });
  const kill = () => server.kill("SIGKILL");
  process.once("exit", kill);
  let log = "";
  server.stderr.setEncoding("utf8").on("data", (text) => {
    log = (log + text).slice(-1000);
  });
  server.on("error", kill).on("close", () => process.off("exit", kill));
  const probe = ["operator", "namespace", "describe", "--namespace=default", `--address=127.0.0.1:${port}`];
  for (const deadline = Date.now() + START_MS; server.exitCode === null && Date.now() < deadline; await sleep(200)) {
    if (await run("temporal", probe, { env, timeout: 10_000 }).catch(() => false)) return server;
  }
  kill();
  throw new PerdureError("temporal-unreachable", `Temporal did not start in ${folder}: ${log.trim()}`);
}
