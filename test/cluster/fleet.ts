import { execFile } from "node:child_process";
import { chmodSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import pg from "pg";
import { inject, onTestFinished, vi } from "vitest";
import { type LocalCluster, provide, startCluster } from "../../src/cluster/local.ts";
import { type Event, open, type Runtime, type Session } from "../../src/index.ts";
import type { World } from "../support/world.ts";

/** A fleet is many processes, so a busy machine slows it more than most. Most conditions cost a query. */
export const until = <T>(condition: () => T | Promise<T>) =>
  vi.waitUntil(condition, { timeout: 180_000, interval: 100 });

/** Whether a suite must be skipped, because one of its programs is missing and cannot be installed. */
export async function cannotHave(...programs: Parameters<typeof provide>[0][]): Promise<boolean> {
  // The installer's settings and cache are in the real home.
  const { HOME } = process.env;
  process.env.HOME = inject("realHome");
  try {
    for (const program of programs) await provide(program);
    return false;
  } catch (error) {
    if (process.env.PERDURE_NO_SKIP) throw error;
    return true;
  } finally {
    process.env.HOME = HOME;
  }
}

/** Within reach of the user that PostgreSQL runs as. */
export function dataFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "perdure-cluster-"));
  chmodSync(folder, 0o755);
  return folder;
}

export async function startServers(): Promise<LocalCluster & { folder: string }> {
  const folder = dataFolder();
  const cluster = await startCluster(folder);
  return { ...cluster, folder, stop: () => cluster.stop().then(() => rmSync(folder, { recursive: true })) };
}

/** A runtime that only sends and reads, as a server with `--no-run` does. */
export async function sender(store: string): Promise<Runtime> {
  const runtime = await open({ store });
  onTestFinished(() => runtime.close());
  return runtime;
}

/** Starts `perdure worker`, and waits until it says that it has. */
export async function startWorker(world: World, store: string, temporal: string, ...flags: string[]) {
  const running = world.perdure("worker", "--store", store, "--temporal", temporal, "--port", "0", ...flags);
  const lines = () =>
    running.output.stdout
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  await until(() => lines().length || running.child.exitCode !== null);
  const { url } = lines().find(({ event }) => event === "started") ?? {};
  if (!url) throw new Error(`The worker did not start: ${running.output.stdout}${running.output.stderr}`);
  /**
   * Kills the worker, and ends its lease and its workflows, so that the next need not wait for them to time out.
   * A short lease would do that too, but a worker loses one whenever a busy machine holds it up.
   */
  async function crash(): Promise<void> {
    await running.kill();
    const database = new pg.Client(store);
    await database.connect();
    const { rows } = await database
      .query(`WITH ended AS (UPDATE perdure.owners SET expires_at = clock_timestamp())
              SELECT id FROM perdure.sessions WHERE owner IS NOT NULL AND parent IS NULL`)
      .finally(() => database.end());
    for (const { id } of rows) {
      const args = ["workflow", "terminate", "--address", temporal, "-w", `perdure-${id}`];
      await promisify(execFile)("temporal", args, { env: world.env });
    }
  }
  return { running, lines, crash, pid: running.child.pid, get: (path: string) => fetch(url + path) };
}

export async function eventsOf(session: Session): Promise<Event[]> {
  const events: Event[] = [];
  for await (const event of session.events()) events.push(event);
  return events;
}
