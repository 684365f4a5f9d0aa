import { type Command, Option } from "commander";
import { messageOf, PerdureError } from "../../core/errors.ts";
import type { HostClient } from "../../daemon/api.ts";
import { quotasIn } from "../../host/quotas.ts";
import { checkTiming, keepsSchedule, schedulesIdle } from "../../host/schedules.ts";
import { tenantConcurrency } from "../../host/tenant-concurrency.ts";
import type { Runtime, Schedule, Timing } from "../../index.ts";
import { needsPerson } from "../../transcript/asking.ts";
import { daemonFor, isOwnTenant, scheduleAdvice } from "../client.ts";
import { commandLine } from "../command-line.ts";
import { EXIT } from "../exit.ts";
import { count, type LaunchFlags, type StoreFlags, withLaunchFlags, withStoreFlags, withTenantFlag } from "../flags.ts";
import { describeDuration } from "../format.ts";
import { commandsFor, storeFlag } from "../next-commands.ts";
import { excerpt, inform, print, printJson, table, warn } from "../output.ts";
import { readPrompt } from "../prompt.ts";
import { announceLaunch } from "../resume.ts";
import { withHost, withRuntime } from "../sessions.ts";
import { exitCodeForSignal, stopSignal } from "../signals.ts";

type SetFlags = LaunchFlags & Timing & { session?: string };
type RunFlags = StoreFlags & { once?: boolean; concurrency: number };

export default (command: Command) => {
  command.description("Send prompts later, or on a schedule");
  withTenantFlag(withStoreFlags(command.command("list", { isDefault: true })))
    .description("List the schedules")
    .action(list);
  withLaunchFlags(withTenantFlag(withStoreFlags(command.command("set"))))
    .description("Set a schedule, or replace the one of that name")
    .argument("<name>")
    .argument("<prompt>", "what to do, or - to read that from standard input")
    .option("--after <duration>", "once, after a delay such as 90m")
    .option("--at <date>", "once, at a time such as 2030-01-31T09:00")
    .option("--cron <pattern>", 'repeatedly, as in "0 9 * * MON-FRI"')
    .option("--time-zone <name>", "as in Europe/Oslo (default: this machine's)")
    .addOption(new Option("--missed <rule>", "for firings over a minute late").choices(["once", "skip"]))
    .option("-s, --session <name>", "the session to create or continue (default: the schedule's name)")
    .action(set);
  withTenantFlag(withStoreFlags(command.command("remove")))
    .description("Remove a schedule, and keep its session")
    .argument("<name>")
    .action(remove);
  withStoreFlags(command.command("run"))
    .description("Keep running whatever is due: schedules, timers and suspended turns")
    .option("--once", "exit when nothing is due")
    .option("--concurrency <n>", "how many sessions run at once", count, 8)
    .action((flags: RunFlags) =>
      withHost(flags, ({ runtime }) => run(runtime, flags), { chdir: false, allTenants: true }),
    );
};

async function set(name: string, prompt: string, flags: SetFlags): Promise<void> {
  const text = await readPrompt(prompt);
  await checkTiming(flags);
  const { after, at, cron, timeZone, missed } = flags;
  const daemon = await daemonFor(flags);
  const setIn = async (host: HostClient) => {
    const session = host.session(flags.session ?? name);
    announceLaunch(session.name, await host.open(session.name, flags, { create: true }));
    const schedule = await session.schedule(name, text, { after, at, cron, timeZone, missed });
    await (flags.json ? printJson(schedule) : print(tableOf([schedule])));
    inform(scheduleAdvice(flags, daemon !== undefined));
  };
  await (daemon ? setIn(daemon.host) : withHost(flags, setIn));
}

async function list(flags: StoreFlags): Promise<void> {
  const schedules = await withRuntime(flags, (runtime) => runtime.schedules({ tenant: flags.tenant }));
  if (flags.json) return printJson(schedules);
  if (schedules.length) return print(tableOf(schedules));
  inform(
    `No schedules. Set one with: ${commandLine(["schedule", "set", "daily", "your task"], ["--cron", "0 9 * * *"])}`,
  );
}

async function remove(name: string, flags: StoreFlags): Promise<void> {
  if (!(await withRuntime(flags, (runtime) => runtime.unschedule(name, { tenant: flags.tenant })))) {
    throw new PerdureError(
      "no-schedule",
      `There is no schedule "${name}". To list them, run: ${commandLine(["schedule"], storeFlag(flags))}`,
    );
  }
  if (flags.json) await printJson({ removed: name });
  else inform(`Removed ${name}.`);
}

function tableOf(schedules: Schedule[]): string {
  const now = Date.now();
  const rows = schedules.map(({ name, session = "(deleted)", cron, timeZone, next }) => {
    const wait = next === undefined || next <= now ? "due" : `in ${describeDuration(next - now)}`;
    const coming = next === undefined ? "(ended)" : `${new Date(next).toISOString().replace(/\.\d+/, "")} (${wait})`;
    return [name, session, cron ? `${cron} ${timeZone}` : "once", coming].map((cell) => excerpt(cell, 200));
  });
  return table([["SCHEDULE", "SESSION", "WHEN", "NEXT"], ...rows]);
}

async function run(runtime: Runtime, flags: RunFlags): Promise<void> {
  const stopped = stopSignal().then((signal) => {
    process.exitCode = exitCodeForSignal(signal);
  });
  report(runtime, flags);
  const onError = (error: unknown, session?: { name: string }) => {
    if (flags.once) process.exitCode ??= EXIT.failed;
    warn(`Could not run ${session?.name ?? "what is due"}: ${messageOf(error)}`);
  };
  const quotas = quotasIn(runtime.store.documents);
  await quotas.refresh();
  await runtime.start({ concurrency: flags.concurrency, ...tenantConcurrency(runtime.store, quotas), onError });
  if (flags.once) return Promise.race([stopped, schedulesIdle(runtime)]);
  inform("Running whatever is due. Stop with Ctrl+C.");
  await stopped;
}

/** One line for each turn that ends, fails or needs the user. */
function report(runtime: Runtime, flags: RunFlags): void {
  runtime.listen(async (event, { name: session, tenant }) => {
    let status: string;
    let detail: string | undefined;
    if (event.type === "turn.ended") [status, detail] = [event.data.status, event.data.error?.message];
    else if (event.type === "run.failed") [status, detail] = ["failed", event.data.message];
    else if (event.type === "wait.opened" && needsPerson(event.data)) {
      [status, detail] = [
        "waiting",
        `See: ${commandsFor(session, { ...flags, tenant: isOwnTenant({ tenant }) ? undefined : tenant })("status")}`,
      ];
    } else return;
    if (flags.once && status === "failed") process.exitCode ??= EXIT.failed;
    if (status === "completed" && (await keepsSchedule(runtime, tenant, session))) return;
    const time = new Date(event.time).toISOString();
    if (flags.json) await printJson({ time, session, status, detail });
    else await print([time, session, status, detail && excerpt(detail, 300)].filter(Boolean).join("  "));
  });
}
