import type { Command } from "commander";
import { codeOf } from "../../core/errors.ts";
import { addressOf } from "../../daemon/address.ts";
import type { DaemonStatus } from "../../daemon/api.ts";
import { connectToDaemon } from "../../daemon/client.ts";
import { CONNECTION_LOST } from "../../daemon/rpc.ts";
import { shellLine } from "../command-line.ts";
import { EXIT } from "../exit.ts";
import { type StoreFlags, withStoreFlags } from "../flags.ts";
import { describeDuration } from "../format.ts";
import { inform, print, printable, printJson, table, warn } from "../output.ts";
import { startTelemetry, withHost } from "../sessions.ts";
import { stopSignal } from "../signals.ts";
import { storeLocation } from "../with-store.ts";

export default (command: Command) => {
  command.description("Manage the process that runs sessions in the background");
  const add = (name: string, options = {}) => withStoreFlags(command.command(name, options));
  add("status", { isDefault: true }).description("Show whether it is running, and its sessions").action(status);
  add("stop").description("Stop it and its background jobs. Unfinished turns resume when it next starts").action(stop);
  add("install").description("Start it at login, with systemd or launchd").action(install);
  add("run", { hidden: true }).action(run);
  add("session", { hidden: true }).action(async (flags: StoreFlags) =>
    withHost(flags, (await import("../../daemon/session-process.ts")).serveSession),
  );
};

/** The running daemon, if any. One that ends before it answers may have handed over to another, which is asked instead. */
async function findDaemon(store: string) {
  const ask = async () => {
    const daemon = await connectToDaemon(store);
    return { daemon, found: await daemon?.call<DaemonStatus>({ method: "status", args: [] }) };
  };
  return ask().catch((error) => (codeOf(error) === CONNECTION_LOST ? ask() : Promise.reject(error)));
}

async function status(flags: StoreFlags): Promise<void> {
  const store = storeLocation(flags);
  const { log } = addressOf(store);
  const { found } = await findDaemon(store);
  if (flags.json) return printJson({ pid: null, ...found, log });
  if (!found) return print(`The daemon is not running. It starts when it is needed.\nIts log: ${log}`);
  const { pid, version, startedAt, clients, running, withJobs } = found;
  const facts = {
    Process: `${pid}, version ${version}, up for ${describeDuration(Date.now() - startedAt)}`,
    Clients: `${clients}`,
    Running: running.join(", ") || "nothing",
    "With jobs": withJobs.join(", "),
    Log: log,
  };
  await print(table(Object.entries(facts).flatMap(([name, value]) => (value ? [[name, printable(value)]] : []))));
}

async function stop(flags: StoreFlags): Promise<void> {
  const { daemon, found } = await findDaemon(storeLocation(flags));
  // The daemon exits instead of answering.
  await daemon?.call({ method: "stop", args: [] }).catch(() => {});
  if (flags.json) return printJson({ stopped: found?.pid ?? null });
  if (!found) return inform("The daemon is not running.");
  inform(`Stopped.${found.running.length ? ` These resume when it next starts: ${found.running.join(", ")}` : ""}`);
}

async function install(flags: StoreFlags): Promise<void> {
  const { installService } = await import("../../daemon/service.ts");
  const { file, enable, disable, problem } = await installService(storeLocation(flags));
  if (problem) process.exitCode = EXIT.failed;
  if (flags.json) return printJson({ file, enabled: !problem, problem });
  inform(`Wrote ${printable(file)}`);
  if (!problem) return inform(`The daemon now starts at login. To undo that, run:\n  ${shellLine(disable)}`);
  warn(`It could not be enabled: ${problem}`);
  inform(`From a login session, run:\n${enable.map((words) => `  ${shellLine(words)}`).join("\n")}`);
}

async function run(flags: StoreFlags): Promise<void> {
  const { Daemon } = await import("../../daemon/daemon.ts");
  const daemon = await Daemon.start(storeLocation(flags));
  if (!daemon) return;
  await startTelemetry(daemon.runtime);
  void stopSignal().then(() => daemon.stop());
  await daemon.ended;
}
